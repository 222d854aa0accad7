"""Runs a handler in one local transaction of a service's SQLAlchemy database, and stops writes outside it."""

from tcc.database.core import Database, blocking_session, checked_connection
from tcc.database.uncommitted import UncommittedWrites, no_lost_writes
from tcc.failures import TransactionBroken

__all__ = [
    "Database",
    "TransactionBroken",
    "UncommittedWrites",
    "blocking_session",
    "checked_connection",
    "no_lost_writes",
]
