import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from coordinator import background
from coordinator.settings import Settings
from tcc.errors import RequestError
from tcc.loops import new_event_loop


def test_closing_answers_a_thread_whose_work_never_ends(monkeypatch):
    monkeypatch.setattr(background, "LAST_TASKS_SECONDS", 0.05)
    runtime, started = background.BackgroundRuntime(Settings(database="sqlite://")), threading.Event()

    async def endless(_):
        started.set()
        await asyncio.Event().wait()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(runtime.call, endless)
        assert started.wait(30)
        runtime.call(lambda _: asyncio.sleep(0))
        gc.collect()  # The loop holds its tasks weakly, and nothing holds what this one waits for.
        runtime.close()

        assert waiting.exception(30).status == 503


@pytest.mark.parametrize("closes_after", [0, 0.2])
def test_work_that_comes_too_late_for_the_loop_is_answered(closes_after):
    loop = new_event_loop()
    closer = threading.Timer(closes_after, loop.close)
    closer.start()
    if not closes_after:
        closer.join()

    with pytest.raises(RequestError, match="has stopped") as raised:
        background.call_on_loop(SimpleNamespace(engine=SimpleNamespace(loop=loop)), lambda _: asyncio.sleep(0))

    assert raised.value.status == 503


def test_work_that_exits_ends_its_caller_and_not_the_loop():
    async def leave(_):
        raise SystemExit("gone")

    with closing(background.BackgroundRuntime(Settings(database="sqlite://"))) as runtime:
        with pytest.raises(SystemExit, match="gone"):
            runtime.call(leave)
        assert runtime.call(lambda _: asyncio.sleep(0, "still running")) == "still running"
