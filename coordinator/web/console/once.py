"""Obeys a confirmation once. A double click or a reload gets the first one's report, from any coordinator."""

import contextlib
import hashlib
import time
from collections.abc import Callable

from msgspec import Struct

from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store, StoreUnavailable
from coordinator.web.console import context
from coordinator.web.console.sessions import LIFETIME_SECONDS
from tcc.errors import RequestError

Notice = tuple[str, str]  # A tone and a text.

PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.1
_REMOVED_AT_ONCE = 500
_UNHEARD = ("warn", "This was sent before, and its result is not known. Look at the transactions before you repeat it.")


class _Confirmation(Struct):
    expires_at: float
    notice: Notice | None = None  # None until it has been carried out.


_KIND = Kind("confirmation", _Confirmation)


def obey(key: str, act: Callable[[], Notice]) -> Notice:
    """Calls `act`, unless a request with this key has done so."""
    store, now = context.console().runtime().store, context.now()
    name, expires_at = hashlib.sha256(key.encode()).hexdigest(), now + LIFETIME_SECONDS
    if expired := [one.name for one in store.list_documents(_KIND) if one.value.expires_at < now]:
        store.remove_documents(_KIND, expired[:_REMOVED_AT_ONCE])
    if not store.put_document(_KIND, name, _Confirmation(expires_at), ABSENT):
        return _await_notice(store, name)
    notice = _UNHEARD
    try:
        return (notice := act())
    except RequestError as error:
        notice = "bad", str(error)
        raise
    finally:
        with contextlib.suppress(StoreUnavailable):  # This visitor must still hear what was done.
            store.put_document(_KIND, name, _Confirmation(expires_at, notice), None)


def _await_notice(store: Store, name: str) -> Notice:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := store.get_document(_KIND, name)) and time.monotonic() < deadline:
        if found.value.notice:
            return found.value.notice
        time.sleep(_POLL_SECONDS)
    return _UNHEARD
