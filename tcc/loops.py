"""The event loop of the toolkit's own threads and processes."""

import asyncio
import os


def new_event_loop() -> asyncio.AbstractEventLoop:
    if os.name == "nt":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
