"""Writes an outbox row in the caller's `transaction.atomic`."""

from typing import Any

from django.db import connections

from tcc.django.queries import execute, insert_into
from tcc.failures import TransactionBroken

_INSERT_KEY = insert_into("tcc_outbox_keys", ("ordering_key", "used_at"))
_LOCK_KEY = {
    "postgresql": f"{_INSERT_KEY} ON CONFLICT (ordering_key) DO UPDATE SET used_at = excluded.used_at",
    "mysql": f"{_INSERT_KEY} ON DUPLICATE KEY UPDATE used_at = VALUES(used_at)",
}  # SQLite has one writer at a time anyway.


def insert_row(connection: Any, row: dict[str, Any]) -> None:
    """Raises `TransactionBroken` if the row would commit apart from the caller's writes."""
    if not _is_atomic(connection):
        elsewhere = [other.alias for other in connections.all(initialized_only=True) if _is_atomic(other)]
        remedy = f"pass connections[{elsewhere[0]!r}]" if elsewhere else "put both inside transaction.atomic"
        raise TransactionBroken(
            f"the database {connection.alias!r} is not in a transaction, so the message and your writes would commit"
            f" separately: {remedy}"
        )
    if row["ordering_key"] is not None and connection.vendor in _LOCK_KEY:
        execute(connection, _LOCK_KEY[connection.vendor], [row["ordering_key"], row["created_at"]])
    execute(connection, insert_into("tcc_outbox", tuple(row)), list(row.values()))


def _is_atomic(connection: Any) -> bool:
    """The block of a TestCase does not count, or a test would pass with code that fails in production."""
    return not all(block._from_testcase for block in connection.atomic_blocks)
