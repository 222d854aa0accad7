"""What the coordinator has heard of choreographed sagas. It only watches: no outcome depends on these rows."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Double, Index, Table, func, or_, select

from coordinator.store.database import Database
from coordinator.store.listing import Cursor
from coordinator.store.purge import BATCH_ROWS
from coordinator.store.tables import metadata
from tcc.events.event import SagaReport
from tcc.sql import Name, insert_if_absent

RUNNING, OVERDUE = "running", "overdue"
ENDS = ("committed", "aborted")
CHAIN_LENGTH = 1000

sagas = Table(
    "tcc_sagas",
    metadata,
    Column("id", Name(128), primary_key=True),
    Column("state", Name(16), nullable=False),
    Column("started_at", Double, nullable=False),
    Column("deadline", Double, nullable=False),
    Column("finished_at", Double),
    Index("tcc_sagas_by_time", "started_at", "id"),
    Index("tcc_sagas_by_state", "state", "started_at", "id"),
)

saga_events = Table(
    "tcc_saga_events",
    metadata,
    Column("saga", Name(128), primary_key=True),
    Column("id", Name(128), primary_key=True),
    Column("topic", Name(128), nullable=False),
    Column("source", Name(128)),
    Column("cause", Name(128)),
    Column("published_at", Double, nullable=False),
)


def record(database: Database, report: SagaReport, published_at: float, now: float, timeout: float) -> None:
    """Reports may come twice and in any order. Of two ends the later one holds."""
    with database.writing() as connection:
        insert_if_absent(
            connection, sagas, {"id": report.saga, "state": RUNNING, "started_at": now, "deadline": now + timeout}
        )
        if report.topic is not None:
            link = {name: getattr(report, name) for name in ("saga", "id", "topic", "source", "cause")}
            insert_if_absent(connection, saga_events, {**link, "published_at": published_at})
        if report.end is not None:
            is_news = or_(sagas.c.finished_at.is_(None), sagas.c.finished_at < published_at)
            ending = sagas.update().where(sagas.c.id == report.saga, is_news)
            connection.execute(ending.values(state=report.end, finished_at=published_at))


def page(database: Database, state: str | None, before: Cursor | None, limit: int, now: float) -> Sequence[Any]:
    query = select(sagas).order_by(sagas.c.started_at.desc(), sagas.c.id.desc()).limit(limit)
    if state is not None:
        query = query.where(_in_state(state, now))
    if before is not None:
        at = before.created_at
        query = query.where(sagas.c.started_at <= at, or_(sagas.c.started_at < at, sagas.c.id < before.id))
    with database.reading() as connection:
        return connection.execute(query).all()


def load(database: Database, id: str) -> tuple[Any, Sequence[Any]]:
    """The saga's row or `None`, and its first events by time."""
    links = select(saga_events).where(saga_events.c.saga == id).order_by(saga_events.c.published_at, saga_events.c.id)
    with database.reading() as connection:
        saga = connection.execute(select(sagas).where(sagas.c.id == id)).first()
        return saga, connection.execute(links.limit(CHAIN_LENGTH)).all()


def count(database: Database, state: str, now: float) -> int:
    with database.reading() as connection:
        return connection.execute(select(func.count()).where(_in_state(state, now))).scalar_one()


def purge(database: Database, horizon: float) -> int:
    """Deletes one batch of ended sagas, and says how many went."""
    old = select(sagas.c.id).where(sagas.c.state.in_(ENDS), sagas.c.started_at < horizon, sagas.c.finished_at < horizon)
    with database.writing() as connection:
        ids = connection.scalars(old.limit(BATCH_ROWS).with_for_update(skip_locked=True)).all()
        if ids:
            connection.execute(saga_events.delete().where(saga_events.c.saga.in_(ids)))
            connection.execute(sagas.delete().where(sagas.c.id.in_(ids)))
    return len(ids)


def _in_state(state: str, now: float) -> ColumnElement[bool]:
    return (sagas.c.state == RUNNING) & (sagas.c.deadline < now) if state == OVERDUE else sagas.c.state == state
