"""Try-confirm-cancel transactions and sagas: what a service imports."""

from typing import TYPE_CHECKING

from tcc import lazy
from tcc.errors import Aborted, AlreadyRan, OutcomeUnknown, Pending, Refused, RequestError, TCCError, Undone

if TYPE_CHECKING:
    from tcc.client import Branch, Client, NoAnswer, Sleep, Step, Transaction, Wait
    from tcc.client.asynchronous import AsyncClient
    from tcc.participant import BranchCall, Participant
    from tcc.schemas import load

__all__ = [
    "Aborted",
    "AlreadyRan",
    "AsyncClient",
    "Branch",
    "BranchCall",
    "Client",
    "NoAnswer",
    "OutcomeUnknown",
    "Participant",
    "Pending",
    "Refused",
    "RequestError",
    "Sleep",
    "Step",
    "TCCError",
    "Transaction",
    "Undone",
    "Wait",
    "load",
]

# Loaded on first use, so that a caller does not import SQLAlchemy, and a participant does not import requests.
_MODULES = {
    "AsyncClient": "client.asynchronous",
    "Branch": "client",
    "BranchCall": "participant",
    "Client": "client",
    "NoAnswer": "client",
    "Participant": "participant",
    "Sleep": "client",
    "Step": "client",
    "Transaction": "client",
    "Wait": "client",
    "load": "schemas",
}

if not TYPE_CHECKING:
    __getattr__ = lazy.exports(__name__, _MODULES)
