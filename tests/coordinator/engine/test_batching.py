import asyncio
import threading
from functools import partial

import pytest

from coordinator.engine.batching import Batcher, Threads


def test_work_fails_when_no_thread_can_be_started_and_runs_once_one_can(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    async def run():
        threads, results = Threads(1, "test"), asyncio.Queue()
        batcher = Batcher(partial(threads, list))
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            batcher.add("first", 0, results.put_nowait)
            assert isinstance(await results.get(), RuntimeError)
        batcher.add("second", 0, results.put_nowait)
        assert await results.get() == "second"
        threads.close()

    asyncio.run(asyncio.wait_for(run(), 10))


def test_work_that_comes_after_the_close_fails_rather_than_waits():
    async def run():
        threads = Threads(1, "test")
        await threads(list)
        threads.close()
        with pytest.raises(RuntimeError, match="closed"):
            await threads(list)

    asyncio.run(asyncio.wait_for(run(), 10))
