"""The SQL that writes a batch of transactions' rows, each only over the version before it.

Each call into a driver gives up the GIL, and winning it back is most of what a write costs. So a batch is one or two
statements, which SQLAlchemy's constructs could neither express on every database nor cache.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

from coordinator.store.sql.database import chunks, postgres_settings
from coordinator.store.sql.tables import tags, transactions
from coordinator.store.values import Row

Execute = Callable[[str, tuple[Any, ...]], Any]
TagChange = tuple[str, float, str, bool]  # A row of the table of tags, and whether it is added or removed.

INSERT = f"INSERT INTO {transactions.name} ({', '.join(Row._fields)})"
_UPDATED = ("version", "state", "stuck", "owner", "lane", "due_at", "finished_at", "hosts", "cause", "record", "tags")
_POSITIONS = {name: position for position, name in enumerate(Row._fields, 1)}


def _changes(value: str) -> str:
    return ", ".join(f"{name} = {value.format(_POSITIONS[name])}" for name in _UPDATED)


def _unchanged(value: str) -> str:
    id, run, version = (value.format(_POSITIONS[name]) for name in ("id", "run", "version"))
    return f"kept.id = {id} AND kept.run = {run} AND kept.version = {version} - 1"


def write_all(execute: Execute, dialect: str, rows: list[Row]) -> bool:
    """Writes rows on SQLite or MySQL. Returns False if some row was stale; the caller must then roll back."""
    for is_insert in (True, False):
        if some := [row for row in rows if (row.version == 1) is is_insert]:
            statement = _counted(dialect, is_insert, len(some))
            if execute(statement, tuple(chain.from_iterable(some))).rowcount != len(some):
                return False
    return True


def change_tags(execute: Execute, dialect: str, changes: Sequence[TagChange]) -> None:
    for is_added in (True, False) if changes else ():
        for some in chunks(sorted([change[:3] for change in changes if change[3] is is_added])):
            execute(_tagging(dialect, is_added, len(some)), tuple(chain.from_iterable(some)))


@lru_cache(maxsize=1024)
def _tagging(dialect: str, is_added: bool, count: int) -> str:
    mark = "?" if dialect == "sqlite" else "%s"
    values = "VALUES " + ", ".join([f"({mark}, {mark}, {mark})"] * count)
    if is_added:
        repeat = "ON DUPLICATE KEY UPDATE id = id" if dialect == "mysql" else "ON CONFLICT DO NOTHING"
        return f"INSERT INTO {tags.name} (tag, created_at, id) {values} {repeat}"
    if dialect == "mysql":  # It would not use the key for a list of rows.
        return f"DELETE FROM {tags.name} WHERE " + " OR ".join(["(tag = %s AND created_at = %s AND id = %s)"] * count)
    return f"DELETE FROM {tags.name} WHERE (tag, created_at, id) IN (SELECT * FROM ({values}) AS given)"


@lru_cache(maxsize=1024)
def _counted(dialect: str, is_insert: bool, count: int) -> str:
    marks = ", ".join(["?" if dialect == "sqlite" else "%s"] * len(Row._fields))
    values = "VALUES " + ", ".join([f"({marks})"] * count)
    table, new = transactions.name, "given.column{}"
    if is_insert:
        return f"{INSERT} {values}"
    if dialect == "mysql":
        first = "SELECT " + ", ".join(f"%s AS column{position}" for position in _POSITIONS.values())
        given = " UNION ALL SELECT ".join([first, *[marks] * (count - 1)])
        joined = f"({given}) AS given STRAIGHT_JOIN {table} AS kept FORCE INDEX (PRIMARY) ON {_unchanged(new)}"
        return f"UPDATE {joined} SET {_changes(new)}"
    if count == 1:  # A join would build a temporary table.
        return f"UPDATE {table} AS kept SET {_changes('?{}')} WHERE {_unchanged('?{}')}"
    return f"UPDATE {table} AS kept SET {_changes(new)} FROM ({values}) AS given WHERE {_unchanged(new)}"


def _postgres() -> str:
    types = {"version": "bigint", "stuck": "boolean"} | dict.fromkeys(("created_at", "due_at", "finished_at"), "float8")
    columns = [
        f"decode(item->>{position - 1}, 'base64')"
        if name == "record"
        else f"(item->>{position - 1})::{types.get(name, 'text')}"
        for name, position in _POSITIONS.items()
    ]
    aliases = ", ".join(f"column{position}" for position in _POSITIONS.values())
    new = "given.column{}"
    return f"""
        DECLARE ids text[];
        BEGIN
            PERFORM {postgres_settings()};
            WITH given ({aliases}) AS (SELECT {", ".join(columns)} FROM jsonb_array_elements(batch) AS item),
            inserted AS ({INSERT} SELECT * FROM given WHERE column3 = 1 ON CONFLICT (id) DO NOTHING RETURNING id),
            updated AS (
                UPDATE {transactions.name} AS kept SET {_changes(new)} FROM given
                WHERE column3 > 1 AND {_unchanged(new)} RETURNING id
            )
            SELECT array_agg(id) INTO ids FROM (TABLE inserted UNION ALL TABLE updated) AS written;
            IF tag_changes <> '[]' THEN
                WITH given (tag, created_at, id, is_added) AS (
                    SELECT item->>0, (item->>1)::float8, item->>2, (item->>3)::boolean
                    FROM jsonb_array_elements(tag_changes) AS item
                    WHERE cardinality(ids) = jsonb_array_length(batch) OR item->>2 = ANY (ids)
                ),
                removed AS (
                    DELETE FROM {tags.name} AS kept USING given WHERE NOT is_added
                    AND kept.tag = given.tag AND kept.created_at = given.created_at AND kept.id = given.id
                )
                INSERT INTO {tags.name} SELECT tag, created_at, id FROM given WHERE is_added ON CONFLICT DO NOTHING;
            END IF;
            RETURN array_to_string(ids, ' ');
        END"""


# A function keeps its plan, as a prepared statement would, and also works behind a pooler. It is named after its text,
# so that coordinators of different versions each call their own.
FUNCTION = f"tcc_save_{zlib.crc32(_postgres().encode()):08x}"
CREATE_FUNCTION = f"""CREATE OR REPLACE FUNCTION {FUNCTION}(batch jsonb, tag_changes jsonb) RETURNS text
    LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $${_postgres()}$$"""


def reporting(rows: list[Row], tag_changes: Sequence[TagChange]) -> tuple[str, tuple[str, str]]:
    """Returns PostgreSQL's statement and its parameters. It writes the rows that are current, and gives their ids."""
    parameters = msgspec.json.encode(rows).decode(), msgspec.json.encode(tag_changes).decode()
    return f"SELECT {FUNCTION}(%s::jsonb, %s::jsonb)", parameters


def reported(answer: str | None) -> set[str]:
    return set((answer or "").split())
