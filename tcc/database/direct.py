"""Runs the toolkit's own statements on the driver's cursor, because SQLAlchemy would take longer than the database."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table, text

from tcc.dbapi import SEPARATOR

_CURSORS = "tcc_cursors"
_DEFERRED = "_tcc_deferred"


def execute(connection: Connection, statement: str, values: Mapping[str, Any] | None = None) -> int:
    """Run a statement whose parameters are written `:name`, and return how many rows it wrote."""
    return _run(connection, statement, values, fetches=False)[1]


def rows_of(connection: Connection, statement: str, values: Mapping[str, Any] | None = None) -> Sequence[Any]:
    """If `SEPARATOR` joins several statements, just one of them may give rows."""
    return _run(connection, statement, values, fetches=True)[0]


def has_blocks(dialect: Dialect) -> bool:
    """Whether several statements take one round trip, as a compound statement."""
    return dialect.driver == "pymysql" and getattr(dialect, "is_mariadb", False)


def defer(connection: Connection, statement: str) -> None:
    """Send the statement with the next one of this module. Call `send_deferred` before any other."""
    vars(connection)[_DEFERRED] = statement


def send_deferred(connection: Connection) -> None:
    if statement := vars(connection).pop(_DEFERRED, None):
        execute(connection, statement)


def table_name(dialect: Dialect, schema: str | None, table: Table) -> str:
    """The name for a statement. `schema` comes from `Connection.schema_for_object`, which applies a tenant's map."""
    prefix = f"{dialect.identifier_preparer.quote_schema(schema)}." if schema else ""
    # Compiling the statement would double a percent sign again, and take a colon for a parameter.
    return prefix.replace("%%", "%").replace(":", r"\:") + table.name


def _run(
    connection: Connection, statement: str, values: Mapping[str, Any] | None, fetches: bool
) -> tuple[Sequence[Any], int]:
    if deferred := vars(connection).pop(_DEFERRED, None):
        statement = deferred + SEPARATOR + statement
    listeners = (connection._has_events or connection.engine._has_events) and connection.dispatch
    if connection._echo or (listeners and (listeners.before_cursor_execute or listeners.after_cursor_execute)):
        return _run_visibly(connection, statement, values)
    sent, order, is_block = _compile(connection.dialect, statement)
    parameters = _parameters(values, order)
    pooled: Any = connection.connection
    cursors = pooled.info.get(_CURSORS) or pooled.info.setdefault(_CURSORS, {})
    cursor = cursors.get(sent)  # psycopg keeps its conversions in the cursor while the statement stays the same.
    try:
        if cursor is None:
            cursor = cursors[sent] = pooled.dbapi_connection.cursor()
        cursor.execute(sent, parameters)
        answer = (cursor.fetchall(), 0) if fetches else ((), cursor.rowcount)
        while is_block and fetches and cursor.nextset():  # Raises the error of a later statement.
            pass
        return answer
    except BaseException as error:
        cursors.pop(sent, None)
        # Raises what SQLAlchemy would have raised, and drops a connection that is lost or was interrupted.
        connection._handle_dbapi_exception(error, sent, parameters, cursor, None)


def _run_visibly(
    connection: Connection, statements: str, values: Mapping[str, Any] | None
) -> tuple[Sequence[Any], int]:
    """The application logs, traces or rewrites statements, so it gets these too, one by one."""
    rows: Sequence[Any] = ()
    for statement in statements.split(SEPARATOR):
        sent, order, _ = _compile(connection.dialect, statement)
        result = connection.exec_driver_sql(sent, _parameters(values, order), {"preserve_rowcount": True})
        count, rows = result.rowcount, result.all() if result.returns_rows else rows
    return rows, count


def _parameters(values: Mapping[str, Any] | None, order: Sequence[str] | None) -> Any:
    return tuple(map(values.__getitem__, order)) if values and order is not None else values or ()


@lru_cache(maxsize=1024)
def _compile(dialect: Dialect, statement: str) -> tuple[str, Sequence[str] | None, bool]:
    """The statement in the driver's style, its parameters' order if they go by position, and whether it is a block."""
    is_block = SEPARATOR in statement
    compiled: Any = text(f"BEGIN NOT ATOMIC {statement}; END" if is_block else statement).compile(dialect=dialect)
    return compiled.string, compiled.positiontup, is_block
