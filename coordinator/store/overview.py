"""How much is unfinished, and why. Every query reads an index alone, and none touches a finished row."""

from sqlalchemy import Index, func, select, text

from coordinator.modes.record import UNFINISHED, State
from coordinator.store.database import Database
from coordinator.store.tables import transactions

_columns = transactions.c

# A row has a cause exactly while it is stuck, so healthy transactions cost this index nothing (on MySQL, one entry).
_has_cause = text("cause IS NOT NULL")
Index(
    "tcc_transactions_stuck",
    _columns.cause,
    _columns.created_at,
    _columns.id,
    sqlite_where=_has_cause,
    postgresql_where=_has_cause,
)


def count_unfinished(database: Database) -> dict[State, int]:
    with database.reading() as connection:
        return {
            state: connection.execute(select(func.count()).where(_columns.state == state)).scalar_one()
            for state in UNFINISHED
        }


def oldest_unfinished(database: Database, limit: int) -> list[tuple[float, str]]:
    """When each was created, and its id."""
    oldest = select(_columns.created_at, _columns.id).order_by(_columns.created_at, _columns.id).limit(limit)
    with database.reading() as connection:
        rows = [row for state in UNFINISHED for row in connection.execute(oldest.where(_columns.state == state))]
    return sorted((row.created_at, row.id) for row in rows)[:limit]


def count_stuck(database: Database) -> dict[str, int]:
    """By cause, the commonest first."""
    query = select(_columns.cause, func.count()).where(_columns.cause > "").group_by(_columns.cause)
    with database.reading() as connection:
        rows = connection.execute(query).all()
    return dict(sorted(rows, key=lambda row: (-row[1], row[0])))
