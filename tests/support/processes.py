"""Real processes on free loopback ports, which are always stopped, and fixtures for them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import requests

from tcc import Client
from tests.support.ports import free_port
from tests.support.recorder import Recorder

ROOT = Path(__file__).parents[2]
TCC = [sys.executable, "-m", "coordinator.cli"]
PATIENCE_SECONDS = 60


def wait_until(condition, what=None, timeout=PATIENCE_SECONDS):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_alive(process):
    """For a `psutil.Process`. One that has ended but was not yet reaped counts as gone."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def environment(extra=None):
    """Ours, without the developer's own TCC_* settings. A value of None removes a variable."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TCC_")}
    merged = {**inherited, "PYTHONUNBUFFERED": "1", **(extra or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_tcc(*arguments, env=None, cwd=None):
    """Run a `tcc` command to its end, and return the `CompletedProcess` with text output."""
    command = [*TCC, *map(str, arguments)]
    return subprocess.run(command, env=environment(env), cwd=cwd, capture_output=True, text=True, timeout=120)


class Process:
    """A command in a process group of its own. With a `port`, `start` waits until it listens there.

    As a context manager it starts, and is killed at the end. `start` may be called again after `kill` or `stop`.
    """

    def __init__(self, command, *, port=None, env=None, cwd=None):
        self.command = [str(word) for word in command]
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.env = dict(env or {})
        self.cwd = cwd
        self.popen = None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    @property
    def output(self):
        """Standard output and error of every start so far."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def start(self, wait=True):
        assert not self.running, "already started"
        self.popen = subprocess.Popen(
            self.command,
            env=environment(self.env),
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        if wait:
            try:
                self.wait_ready()
            except BaseException:
                self.kill()
                raise
        return self

    def is_ready(self):
        return self.port is None or is_listening(self.port)

    def wait_ready(self):
        self._wait_while_running(self.is_ready, "readiness")

    def wait_for_output(self, text):
        self._wait_while_running(lambda: text in self.output, repr(text))

    def wait(self):
        """The exit status, once it has ended by itself."""
        return self.popen.wait(PATIENCE_SECONDS)

    def signal(self, number):
        """Signal the whole group, as for SIGSTOP and SIGCONT."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def stop(self):
        """SIGTERM to the main process alone, as a supervisor sends it. Returns the exit status."""
        self.popen.terminate()
        try:
            return self.wait()
        finally:
            self.kill()

    def kill(self):
        """SIGKILL to the whole group. Returns when the port is free."""
        if self.popen is None:
            return
        try:
            children = psutil.Process(self.pid).children(recursive=True) if self.running else []
        except psutil.NoSuchProcess:
            children = []
        self.signal(signal.SIGKILL)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self.popen.wait()
        self.popen = None
        wait_until(lambda: not any(map(is_alive, children)), "the children to end")
        if self.port is not None and children:
            wait_until(lambda: not is_listening(self.port), "the port to be released")

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        self.kill()
        self._log.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def _wait_while_running(self, condition, what):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: condition() or not self.running)
        assert condition(), f"{' '.join(self.command)}: waited in vain for {what}\n{self.output}"


class CoordinatorProcess(Process):
    """`tcc serve`. Settings become TCC_* variables: `call_timeout=1` is TCC_CALL_TIMEOUT=1."""

    def __init__(self, database, *arguments, port=None, env=None, **settings):
        port = port or free_port()
        variables = {f"TCC_{name.upper()}": value for name, value in settings.items()}
        command = [*TCC, "serve", "--port", port, "--database", database, *arguments]
        super().__init__(command, port=port, env={**variables, **(env or {})})
        self.database = database
        self.client = Client(self.url, self.env.get("TCC_TOKEN") or "")

    def is_ready(self):
        try:
            return requests.get(f"{self.url}/readyz", timeout=5).status_code == 200
        except requests.RequestException:
            return False

    def close(self):
        self.client.close()
        super().close()


class Gunicorn(Process):
    """`Gunicorn("coordinator:create_app()", "-w", 4, "--preload", env={...})`."""

    def __init__(self, app, *arguments, port=None, env=None, cwd=ROOT):
        port = port or free_port()
        command = [sys.executable, "-m", "gunicorn", "--bind", f"127.0.0.1:{port}", *arguments, app]
        super().__init__(command, port=port, env=env, cwd=cwd)


@pytest.fixture
def start():
    """`start(Process(...))` starts a process, or any context manager, and ends it after the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start_coordinator(start, tmp_path):
    """Starts a coordinator for this test alone. By default all that a test starts share one SQLite file."""

    def start_coordinator(*arguments, database=f"sqlite:///{tmp_path}/coordinator.db", **settings):
        return start(CoordinatorProcess(database, *arguments, **settings))

    return start_coordinator


@pytest.fixture(scope="session")
def shared_coordinator(tmp_path_factory):
    """One coordinator with default settings for the whole run. Use ids of your own, and do not kill it."""
    with CoordinatorProcess(f"sqlite:///{tmp_path_factory.mktemp('shared')}/coordinator.db") as coordinator:
        yield coordinator


@pytest.fixture
def recorder():
    with Recorder() as recorder:
        yield recorder
