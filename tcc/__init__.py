"""Try-confirm-cancel transactions and sagas: what a service imports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tcc.errors import Aborted, OutcomeUnknown, Pending, Refused, RequestError, TCCError

if TYPE_CHECKING:
    from tcc.client import Branch, Client, NoAnswer, Step, Transaction
    from tcc.client.asynchronous import AsyncClient
    from tcc.participant import Participant

__all__ = [
    "Aborted",
    "AsyncClient",
    "Branch",
    "Client",
    "NoAnswer",
    "OutcomeUnknown",
    "Participant",
    "Pending",
    "Refused",
    "RequestError",
    "Step",
    "TCCError",
    "Transaction",
]

# Loaded on first use: a caller does not pay for SQLAlchemy, nor a participant for requests.
_MODULES = {
    "AsyncClient": "tcc.client.asynchronous",
    "Branch": "tcc.client",
    "Client": "tcc.client",
    "NoAnswer": "tcc.client",
    "Participant": "tcc.participant",
    "Step": "tcc.client",
    "Transaction": "tcc.client",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tcc' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
