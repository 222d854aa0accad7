import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from coordinator import background
from coordinator.settings import Settings


def test_closing_answers_a_thread_whose_work_never_ends(monkeypatch):
    monkeypatch.setattr(background, "LAST_TASKS_SECONDS", 0.05)
    runtime, started = background.BackgroundRuntime(Settings(database="sqlite://")), threading.Event()

    async def endless(_):
        started.set()
        await asyncio.Event().wait()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(runtime.call, endless)
        assert started.wait(30)
        runtime.close()

        assert waiting.exception(30).status == 503


def test_work_that_exits_ends_its_caller_and_not_the_loop():
    async def leave(_):
        raise SystemExit("gone")

    with closing(background.BackgroundRuntime(Settings(database="sqlite://"))) as runtime:
        with pytest.raises(SystemExit, match="gone"):
            runtime.call(leave)
        assert runtime.call(lambda _: asyncio.sleep(0, "still running")) == "still running"
