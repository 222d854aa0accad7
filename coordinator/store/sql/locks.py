"""Named locks, taken all or none and in order of arrival.

A transaction waits only for holders, which wait for nobody, and for transactions that came before it. So there is no
deadlock and no starvation.
"""

from sqlalchemy import Connection, and_, bindparam, delete, insert, or_, select, update
from sqlalchemy.exc import IntegrityError

from coordinator.core.model import Transaction
from coordinator.store.sql.database import Database
from coordinator.store.sql.tables import locks, transactions
from coordinator.store.values import WOKEN, LockRequest

_other = locks.alias("other")
_CAME_FIRST = or_(_other.c.since < locks.c.since, and_(_other.c.since == locks.c.since, _other.c.run < locks.c.run))
_IN_THE_WAY = (
    select(_other.c.name, _other.c.transaction_id)
    .join_from(locks, _other, and_(_other.c.name == locks.c.name, _other.c.run != locks.c.run))
    .where(locks.c.run == bindparam("run"), locks.c.held.is_(None), or_(_CAME_FIRST, _other.c.held.is_not(None)))
    .limit(1)
)
_EARLIEST = select(locks).where(locks.c.name == bindparam("name")).order_by(locks.c.since, locks.c.run).limit(1)


def request(connection: Connection, transaction_id: str, run: str, since: float, names: list[str]) -> None:
    rows = [{"run": run, "name": name, "transaction_id": transaction_id, "since": since} for name in names]
    connection.execute(insert(locks), rows)


def acquire(database: Database, transaction: Transaction) -> str | None:
    run = transaction.run
    try:
        with database.writing() as connection:
            if blocker := connection.execute(_IN_THE_WAY, {"run": run}).first():
                return f"{blocker.name} is taken or awaited by {blocker.transaction_id}"
            connection.execute(update(locks).where(locks.c.run == run).values(held=locks.c.name))
    except IntegrityError:
        return "a lock has just been taken by another transaction"
    return None


def release(connection: Connection, run: str) -> None:
    """Frees the run's locks and wakes the next in line, whose new version makes a write that would park it fail."""
    names = connection.execute(select(locks.c.name).where(locks.c.run == run)).scalars().all()
    connection.execute(delete(locks).where(locks.c.run == run))
    wake = update(transactions).values(due_at=WOKEN, version=transactions.c.version + 1)
    woken: set[str] = set()
    # Look again, because the one that we woke may have been leaving the line at that moment.
    while waiting := sorted(set(next_in_line(connection, list(names))) - woken):
        connection.execute(wake.where(transactions.c.id.in_(waiting), transactions.c.owner.is_not(None)))
        woken.update(waiting)


def next_in_line(connection: Connection, names: list[str]) -> list[str]:
    return sorted({first.transaction_id for first in _earliest(connection, names).values() if not first.is_held})


def first_in_line(database: Database, names: list[str]) -> dict[str, LockRequest]:
    held = select(locks.c.name, locks.c.transaction_id).where(locks.c.held.in_(names))
    with database.reading() as connection:
        holders = {name: LockRequest(id, True) for name, id in connection.execute(held)}
        return holders | _earliest(connection, [name for name in names if name not in holders])


def _earliest(connection: Connection, names: list[str]) -> dict[str, LockRequest]:
    rows = {name: connection.execute(_EARLIEST, {"name": name}).first() for name in names}
    return {name: LockRequest(row.transaction_id, row.held is not None) for name, row in rows.items() if row}
