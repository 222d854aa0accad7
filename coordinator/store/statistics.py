"""What every coordinator has counted, added up in a few rows: one for all time, and one for each slice of a chart."""

from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import BigInteger, Column, Connection, Integer, Table, delete, insert, select, update

from coordinator.store.database import Database
from coordinator.store.tables import metadata
from coordinator.store.tally import OTHER, Series, Tally, add_up
from tcc.sql import Bytes, insert_if_absent

SLICE_SECONDS = (10, 60, 1800)
SLICES_KEPT = 62
MAX_PARTICIPANTS = 100
SILENCE_SECONDS = 86400.0  # A participant that is not called for this long gives up its place.

statistics = Table(
    "tcc_statistics",
    metadata,
    Column("seconds", Integer, primary_key=True, autoincrement=False),  # The slice's length; 0 for all time.
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("data", Bytes, nullable=False),
)
_columns = statistics.c
_ALL_TIME = (_columns.seconds == 0) & (_columns.start == 0)


class Totals(Struct):
    tally: Tally = []
    swept_at: float | None = None
    called_at: dict[str, float] = {}  # By participant.
    reported_at: dict[str, float] = {}  # By node.


class Report(NamedTuple):
    """What one node has counted since its previous report."""

    node: str
    at: float
    tally: Tally
    swept_at: float | None


def add(database: Database, report: Report) -> None:
    """Safe to repeat, so a report whose commit went unheard is neither lost nor counted twice."""
    with database.writing() as connection:
        totals = _lock_totals(connection)
        if totals.reported_at.get(report.node) == report.at:
            return
        _forget_the_silent(totals, report.at - SILENCE_SECONDS)
        tally = [(_admit(totals, series, report.at), numbers) for series, numbers in report.tally]
        totals.tally = add_up(totals.tally, tally)
        totals.reported_at[report.node] = report.at
        totals.swept_at = max(filter(None, (totals.swept_at, report.swept_at)), default=None)
        connection.execute(update(statistics).where(_ALL_TIME).values(data=msgspec.json.encode(totals)))
        for seconds in SLICE_SECONDS if tally else ():
            _add_to_slice(connection, seconds, int(report.at // seconds) * seconds, tally)


def totals(database: Database) -> Totals:
    with database.reading() as connection:
        data = connection.execute(select(_columns.data).where(_ALL_TIME)).scalar()
    return msgspec.json.decode(data or b"{}", type=Totals)


def slices(database: Database, seconds: int, since: int) -> dict[int, Tally]:
    """By their starts. A slice in which nothing happened is absent."""
    query = select(_columns.start, _columns.data).where(_columns.seconds == seconds, _columns.start >= since)
    with database.reading() as connection:
        return {start: msgspec.json.decode(data, type=Tally) for start, data in connection.execute(query)}


def _lock_totals(connection: Connection) -> Totals:
    """Whoever holds this row may write the slices too."""
    locked = select(_columns.data).where(_ALL_TIME).with_for_update()
    data = connection.execute(locked).scalar()
    if data is None:
        insert_if_absent(connection, statistics, {"seconds": 0, "start": 0, "data": b"{}"})
        data = connection.execute(locked).scalar_one()
    return msgspec.json.decode(data, type=Totals)


def _forget_the_silent(totals: Totals, horizon: float) -> None:
    totals.reported_at = {node: at for node, at in totals.reported_at.items() if at > horizon}
    totals.called_at = {host: at for host, at in totals.called_at.items() if at > horizon}
    kept = {"", OTHER, *totals.called_at}
    totals.tally = [entry for entry in totals.tally if entry[0].participant in kept]


def _admit(totals: Totals, series: Series, now: float) -> Series:
    """Callers choose their participants' addresses, so only so many get series of their own."""
    if series.participant in ("", OTHER):
        return series
    if series.participant not in totals.called_at and len(totals.called_at) >= MAX_PARTICIPANTS:
        return series._replace(participant=OTHER)
    totals.called_at[series.participant] = now
    return series


def _add_to_slice(connection: Connection, seconds: int, start: int, tally: Tally) -> None:
    row = (_columns.seconds == seconds) & (_columns.start == start)
    stored = connection.execute(select(_columns.data).where(row)).scalar()
    data = msgspec.json.encode(add_up(msgspec.json.decode(stored or b"[]", type=Tally), tally))
    if stored is not None:
        connection.execute(update(statistics).where(row).values(data=data))
        return
    connection.execute(insert(statistics).values(seconds=seconds, start=start, data=data))
    too_old = _columns.start <= start - SLICES_KEPT * seconds
    connection.execute(delete(statistics).where(_columns.seconds == seconds, too_old))
