"""Carries a queue's answer to a question that belongs to no transaction.

The reply may reach any coordinator. So the asker leaves a document in the store, and whoever gets the reply fills it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct

from coordinator.core.events import Reply, no_answer
from coordinator.core.model import Branch, Plan, Progress
from coordinator.engine.engine import Engine
from coordinator.store.documents import Kind

NO_TRANSACTION = "question"  # Stands for the transaction's id in the correlation id.
POLL_SECONDS = 0.02


class _Mailbox(Struct):
    url: str
    operation: str
    reply: bytes | None = None


_MAILBOXES = Kind("question", _Mailbox)


@asynccontextmanager
async def expecting(engine: Engine, key: str, url: str, operation: str) -> AsyncIterator[None]:
    await engine.offload(engine.store.put_document, _MAILBOXES, key, _Mailbox(url, operation), None)
    try:
        yield
    finally:
        await engine.offload(engine.store.remove_documents, _MAILBOXES, [key])


async def wait_for(engine: Engine, key: str, seconds: float) -> Reply:
    deadline = engine.clock.now() + seconds
    while engine.clock.now() < deadline:
        await asyncio.sleep(POLL_SECONDS)
        found = await engine.offload(engine.store.get_document, _MAILBOXES, key)
        if found and found.value.reply:
            return msgspec.json.decode(found.value.reply, type=Reply)
    return no_answer("timeout", "no reply came from the queue")


async def deliver(engine: Engine, key: str, read: Callable[[Branch, str], Reply | None]) -> bool:
    """Stores the reply that `read` makes, and returns whether a question with this key waits for one."""
    found = await engine.offload(engine.store.get_document, _MAILBOXES, key)
    if found and (reply := read(Branch(Plan("@ask", found.value.url), Progress()), found.value.operation)):
        found.value.reply = msgspec.json.encode(reply)
        await engine.offload(engine.store.put_document, _MAILBOXES, key, found.value, found.version)
    return found is not None
