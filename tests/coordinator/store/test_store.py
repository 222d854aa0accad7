"""What is particular to the SQL store. The contract suite has the rest."""

import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec import Raw
from sqlalchemy import event, func, select

from coordinator.core.events import Reply
from coordinator.core.model import Retry
from coordinator.store.sql import listing, tables
from coordinator.store.sql.quick import quick_writer
from coordinator.store.sql.schema import VERSION_TABLE, migrate
from coordinator.store.sql.store import SqlStore
from coordinator.store.values import Filter, Saved
from tcc.protocol import Outcome
from tests.coordinator.store.driven import DONE, Driven


def count_of(database, table):
    with database.reading() as connection:
        return connection.execute(select(func.count()).select_from(table)).scalar()


def test_migrations_give_the_tables_that_the_code_declares(database):
    migrate(database)
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_sqlite_commits_reach_the_disk(tmp_path):
    migrate(database := SqlStore(f"sqlite:///{tmp_path}/a.db"))
    with database.reading() as connection:
        modes = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")]
    with database.without_waiting() as connection:
        assert (modes, connection.execute("PRAGMA synchronous").fetchone()) == (["wal", 2], (2,))


def test_plain_tcc_is_three_writes_and_a_batch_is_one_statement(database):
    driven, statements = [Driven(f"t{n}", count=5) for n in range(30)], []
    event.listen(database.engine, "after_cursor_execute", lambda *call: statements.append(call[2]))

    for _ in range(3):
        assert database.save([one.write(DONE) for one in driven]) == [Saved.YES] * 30

    assert len([statement for statement in statements if not statement.startswith("BEGIN")]) == 3
    assert count_of(database, tables.parts) == 0
    assert {loaded.transaction.state for loaded in database.load([f"t{n}" for n in range(30)])} == {"committed"}


def test_quick_writer_saves_what_is_current_or_leaves_the_batch_untouched(database):
    one, other = Driven("one"), Driven("other")
    stale, current = [one.write(), other.write()], [one.write(DONE), Driven("new").write()]

    async def run(quick):
        def commit(writes):
            return quick.commit([write.row for write in writes])

        assert await commit(stale) == {"one", "other"}
        mixed = await commit([*current, stale[1]])
        if database.dialect == "sqlite":
            assert (mixed, database.versions(["one", "new"])) == (None, {"one": 1})
            for rival in (database, SqlStore(str(database.url))):
                with rival.writing():
                    assert await commit(current) is None
            with rival.writing():  # A brief writer is waited for.
                waiting = asyncio.ensure_future(commit(current))
                await asyncio.sleep(0)
            mixed = await waiting
        assert mixed == {"one", "new"}
        await quick.close()

    if database.dialect == "mysql":
        assert quick_writer(database) is None
    else:
        asyncio.run(run(quick_writer(database)))
        assert database.load(["one"])[0].row == current[0].row


def test_endless_retries_do_not_pile_up_parts(database):
    driven = Driven("t", payload=b'"%s"' % (b"x" * 600_000), retry=Retry(interval=0.01, max_interval=0.01))
    database.save([driven.write()])
    database.save([driven.write(Reply(Outcome.DONE, 200, Raw(b'"%s"' % (b"y" * 5000))))])

    for _ in range(60):
        driven.now += 1
        assert database.save([driven.write(Reply(Outcome.UNKNOWN, 500))]) == [Saved.YES]

    assert count_of(database, tables.parts) < 30
    assert database.load(["t"])[0].transaction == driven.transaction


def test_purge_takes_only_what_is_old_finished_and_notified(database):
    Driven("old", payload=b'"%s"' % (b"x" * 9000)).finish(database)
    Driven("recent", at=3000.0).finish(database)
    database.save([Driven("unfinished").write()])
    unheard = Driven("unheard", notify="http://a/done")
    for _ in range(3):
        database.save([unheard.write(DONE)])

    assert database.purge(2000.0) == 1

    assert set(database.versions(["old", "recent", "unfinished", "unheard"])) == {
        "recent",
        "unfinished",
        "unheard",
    }
    assert count_of(database, tables.parts) == 0


@pytest.mark.parametrize("participant", [None, "rare_:80"])
def test_pages_give_every_match_once_newest_first(database, monkeypatch, participant):
    monkeypatch.setattr(listing, "ROWS_SEARCHED", 5)
    driven = [Driven(f"t{n:02}", at=1000.1 + n // 3, host="rare_" if n % 11 == 0 else "rarex") for n in range(40)]
    for number, one in enumerate(driven):
        one.finish(database) if number % 4 else database.save([one.write()])

    seen, cursor = [], None
    for _ in range(40):
        page, cursor = database.page(Filter(participant=participant), cursor, 3)
        seen += [one.head.id for one in page]
        if cursor is None:
            break

    assert seen == [f"t{n:02}" for n in reversed(range(40)) if not participant or n % 11 == 0]
