import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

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
