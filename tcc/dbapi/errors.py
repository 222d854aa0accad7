"""What a database driver's own error means. SQLAlchemy keeps it in `orig`, and Django in `__cause__`."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

_POSTGRES_CONFLICTS = ("40001", "40P01")  # Serialization failure, deadlock.
_POSTGRES_LOCK_TIMEOUT = "55P03"
_POSTGRES_MISSING_TABLE = "42P01"
_MYSQL_CONFLICTS = (1020, 1213)  # Row changed since the snapshot, deadlock.
_MYSQL_LOCK_TIMEOUT = 1205
_MYSQL_TOO_MANY_LOCKS = 1206
_MYSQL_DUPLICATE_KEY = 1062
_MYSQL_MISSING_TABLE = 1146
_SQLITE_RETRYABLE = (5, 6)  # Busy, locked.


def is_retryable(error: BaseException | None) -> bool:
    """Whether the transaction lost to another one (deadlock, serialization, busy) and may be run again as a whole."""
    if sqlite_code := getattr(error, "sqlite_errorcode", None):
        return sqlite_code & 0xFF in _SQLITE_RETRYABLE
    is_timeout = _sqlstate(error) == _POSTGRES_LOCK_TIMEOUT or _mysql_number(error) == _MYSQL_LOCK_TIMEOUT
    return is_timeout or is_conflict(error)


def is_conflict(error: BaseException | None) -> bool:
    """Whether the server ended the transaction so that another one could go on."""
    return _sqlstate(error) in _POSTGRES_CONFLICTS or _mysql_number(error) in _MYSQL_CONFLICTS


def has_rolled_back(error: BaseException | None, connection: Any) -> bool:
    """Whether the error ended its transaction. MySQL then begins another, in which a handler could carry on."""
    if _mysql_number(error) == _MYSQL_LOCK_TIMEOUT:
        with closing(connection.cursor()) as cursor:
            cursor.execute("SELECT @@innodb_rollback_on_timeout")
            return bool(cursor.fetchone()[0])
    return is_conflict(error) or _mysql_number(error) == _MYSQL_TOO_MANY_LOCKS


def is_missing_table(error: BaseException | None, names: Iterable[str]) -> bool:
    """Whether the statement failed because one of these tables does not exist."""
    message = str(error)
    return any(name in message for name in names) and (
        message.startswith("no such table")  # SQLite has no code for it.
        or _sqlstate(error) == _POSTGRES_MISSING_TABLE
        or _mysql_number(error) == _MYSQL_MISSING_TABLE
    )


def is_mysql_duplicate(error: BaseException | None) -> bool:
    return _mysql_number(error) == _MYSQL_DUPLICATE_KEY


def _sqlstate(error: BaseException | None) -> object:
    fields = next(iter(getattr(error, "args", ())), None)
    if isinstance(fields, dict):  # pg8000 gives the server's fields.
        return fields.get("C")
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def _mysql_number(error: BaseException | None) -> object:
    return error.args[0] if error and error.args else None
