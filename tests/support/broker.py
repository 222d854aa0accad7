"""A throwaway RabbitMQ, with its own ports, port mapper and directories. It also works outside pytest."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.requirements import need

_VIRTUAL_HOSTS = 40
_START_SECONDS = 150


class RabbitMQServer:
    """A context manager. It keeps its port and its data across `stop()` or `kill()` and the next `start()`."""

    def __init__(self):
        # Debian's /usr/sbin/rabbitmq-server is a wrapper for the system's own node; the real script lies elsewhere.
        script = Path(need("rabbitmq-env", "rabbitmq-server")).with_name("rabbitmq-server")
        self._programs = {"rabbitmq-server": script, "epmd": need("epmd", "rabbitmq-server")}
        self._hosts = itertools.count()
        self._node = self._mapper = None

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="tcc-rabbitmq-"))
        self.port, self._mapper_port, self._node_port = free_port(), free_port(), free_port()
        try:
            self._configure()
            self._mapper = self._spawn("epmd", "-port", str(self._mapper_port), "-address", "127.0.0.1")
            self._wait_for(self._mapper, self._mapper_port)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        _end(self._mapper, signal.SIGKILL)
        shutil.rmtree(self.directory)

    def start(self):
        self._node = self._spawn("rabbitmq-server")
        self._wait_for(self._node, self.port)

    def stop(self):
        _end(self._node, signal.SIGTERM)

    def kill(self):
        _end(self._node, signal.SIGKILL)

    def new_url(self):
        """The address of a virtual host that nobody has used."""
        number = next(self._hosts)
        assert number < _VIRTUAL_HOSTS, "every virtual host has been used: raise _VIRTUAL_HOSTS"
        return f"amqp://tester:open-sesame@127.0.0.1:{self.port}/host{number}"

    def _configure(self):
        hosts = [f"host{number}" for number in range(_VIRTUAL_HOSTS)]
        everything = {"user": "tester", "configure": ".*", "write": ".*", "read": ".*"}
        definitions = {
            "users": [{"name": "tester", "password": "open-sesame", "tags": ""}],
            "vhosts": [{"name": host} for host in hosts],
            "permissions": [{"vhost": host, **everything} for host in hosts],
        }
        (self.directory / "definitions.json").write_text(json.dumps(definitions))
        (self.directory / "plugins").write_text("[].")
        (self.directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\nload_definitions = {self.directory}/definitions.json\n"
        )

    def _spawn(self, program, *arguments):
        settings = {
            "NODENAME": f"tcc{self.port}@localhost",
            "DIST_PORT": self._node_port,
            "CONF_ENV_FILE": self.directory / "absent.conf",
            "CONFIG_FILE": self.directory / "rabbitmq.conf",
            "ADVANCED_CONFIG_FILE": self.directory / "absent.config",
            "ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "MNESIA_BASE": self.directory / "data",
            "LOG_BASE": self.directory,
            "LOGS": "-",
            "SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._mapper_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            # The start script then becomes the node, so that waiting for the process is waiting for the node.
            "RUNNING_UNDER_SYSTEMD": "true",
            **{f"RABBITMQ_{name}": str(value) for name, value in settings.items()},
        }
        with open(self.directory / "output.log", "ab") as log:
            return subprocess.Popen(
                [self._programs[program], *arguments],
                env=environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _wait_for(self, process, port):
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
                return
            time.sleep(0.05)
        raise RuntimeError(f"RabbitMQ did not start:\n{(self.directory / 'output.log').read_text()[-3000:]}")


def _end(process, signal_number):
    if process is not None:
        process.send_signal(signal_number)
        process.wait()


@pytest.fixture(scope="session")
def rabbitmq_server():
    with RabbitMQServer() as server:
        yield server


@pytest.fixture(params=["embedded", "amqp"])
def broker_url(request, tmp_path):
    """An empty broker of each kind."""
    if request.param == "embedded":
        return f"sqlite:///{tmp_path}/broker.db"
    return request.getfixturevalue("rabbitmq_server").new_url()
