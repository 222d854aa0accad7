"""Runs the toolkit's own statements on the driver's cursor, because SQLAlchemy would take longer than the database."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table, text

_CURSORS = "tcc_cursors"


def execute(connection: Connection, statement: str, values: Mapping[str, Any] | None = None) -> int:
    """Run a statement whose parameters are written `:name`, and return how many rows it wrote."""
    return _run(connection, statement, values, fetches=False)[1]


def rows_of(connection: Connection, statement: str, values: Mapping[str, Any] | None = None) -> Sequence[Any]:
    return _run(connection, statement, values, fetches=True)[0]


def table_name(dialect: Dialect, schema: str | None, table: Table) -> str:
    """The name for a statement. `schema` comes from `Connection.schema_for_object`, which applies a tenant's map."""
    prefix = f"{dialect.identifier_preparer.quote_schema(schema)}." if schema else ""
    # Compiling the statement would double a percent sign again, and take a colon for a parameter.
    return prefix.replace("%%", "%").replace(":", r"\:") + table.name


def _run(
    connection: Connection, statement: str, values: Mapping[str, Any] | None, fetches: bool
) -> tuple[Sequence[Any], int]:
    sent, order = _compile(connection.dialect, statement)
    parameters: Any = values or ()
    if order is not None:
        parameters = tuple(map(parameters.__getitem__, order))
    listeners = (connection._has_events or connection.engine._has_events) and connection.dispatch
    if connection._echo or (listeners and (listeners.before_cursor_execute or listeners.after_cursor_execute)):
        # The application logs, traces or rewrites statements, so it gets these too.
        result = connection.exec_driver_sql(sent, parameters, {"preserve_rowcount": True})
        return (result.all(), 0) if fetches else ((), result.rowcount)
    pooled: Any = connection.connection
    cursors = pooled.info.get(_CURSORS) or pooled.info.setdefault(_CURSORS, {})
    cursor = cursors.get(sent)  # psycopg keeps its conversions in the cursor while the statement stays the same.
    try:
        if cursor is None:
            cursor = cursors[sent] = pooled.dbapi_connection.cursor()
        cursor.execute(sent, parameters)
        return (cursor.fetchall(), 0) if fetches else ((), cursor.rowcount)
    except BaseException as error:
        cursors.pop(sent, None)
        # Raises what SQLAlchemy would have raised, and drops a connection that is lost or was interrupted.
        connection._handle_dbapi_exception(error, sent, parameters, cursor, None)


@lru_cache(maxsize=1024)
def _compile(dialect: Dialect, statement: str) -> tuple[str, Sequence[str] | None]:
    """The statement in the driver's style, and the order of its parameters if the driver takes them by position."""
    compiled: Any = text(statement).compile(dialect=dialect)
    return compiled.string, compiled.positiontup
