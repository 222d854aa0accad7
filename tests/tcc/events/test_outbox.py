import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tcc import events
from tcc.database import Database
from tcc.events import failed_messages, outbox, tables
from tcc.events.destinations import send_events
from tcc.events.sender import OutboxSender
from tests.support.events import record
from tests.support.processes import wait_until
from tests.support.recorder import Answer


def test_an_event_commits_and_rolls_back_with_its_transaction(service):
    tap = service.tap("t")
    service.relay()
    with Session(service.engine) as session:
        outbox.publish(session, "t", "rolled back", key="k")
        session.rollback()
        outbox.publish(session, "t", "first", key="k")
        savepoint = session.begin_nested()
        outbox.publish(session, "t", "undone", key="k")
        savepoint.rollback()
        outbox.publish(session, "t", "x" * 1_000_000, key="k")
        session.commit()
    assert tap.payloads(2) == ["first", "x" * 1_000_000]
    wait_until(lambda: service.count(tables.outbox) == 0)


def test_several_relays_and_writers_keep_commit_order_per_key(service):
    tap = service.tap("t")
    relays = [service.relay() for _ in range(3)]

    def write(number):
        def work(session):
            # Published before any row of the service's is locked, so only the outbox can put the writers in line.
            outbox.publish(session, "t", f"{number % 2} {number}", key=number % 2)
            record(session, f"{number % 2} {number}")

        Database(service.engine).transact(work)
        if number in (40, 80):
            relays[number // 40].stop()

    with ThreadPoolExecutor(6) as writers:
        list(writers.map(write, range(120)))

    def by_key(items):
        return sorted(items, key=lambda item: item[0])

    assert by_key(tap.payloads(120)) == by_key(service.effects())


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)  # SQLite has one writer at a time.
def test_an_open_transaction_holds_up_nothing_else_and_is_not_skipped(service):
    tap = service.tap("t")
    with service.engine.begin() as slow:
        service.publish("unroutable", key="c")
        outbox.publish(slow, "unroutable", key="c")
        outbox.publish(slow, "t", "slow", key="a")
        for number in range(30):
            service.publish("t", number, key=f"b{number}")
        service.relay()
        wait_until(lambda: service.count(tables.outbox) == 1, timeout=30)
        wait_until(lambda: failed_messages.list_failed(service.engine)[0].attempts > 1, timeout=30)
    assert tap.payloads(31) == [*range(30), "slow"]


def test_a_paused_relay_that_wakes_late_only_repeats(service, monkeypatch):
    monkeypatch.setattr("tcc.events.lease._EXPIRY_SECONDS", 0.1)
    tap = service.tap("t")
    paused, resume = threading.Event(), threading.Event()

    def send_late(rows):
        paused.set()
        resume.wait(60)
        return send_events(service.broker, rows)

    service.publish("t", 1, key="k")
    with ThreadPoolExecutor() as pool:
        stale = pool.submit(OutboxSender(service.engine, tables.BROKER, send_late, 0).step)
        paused.wait(60)
        successor = service.relay()
        wait_until(lambda: service.count(tables.outbox) == 0)
        successor.stop()
        service.publish("t", 2, key="k")
        resume.set()
        stale.result()
    assert service.count(tables.outbox) == 1
    service.relay()
    assert [message.body for message in tap.wait_for(2)] == [b"1", b"1", b"2"]


def test_keys_that_differ_only_in_case_or_far_from_the_start_are_distinct(service):
    tap = service.tap("t")
    for held, free in (("Ab", "ab"), ("é" * 254 + "1", "é" * 254 + "2"), ("x", "x ")):
        service.publish("unroutable", key=held)
        service.publish("t", free, key=free)
    service.relay()
    assert tap.payloads(3) == ["ab", "é" * 254 + "2", "x "]


def test_a_relay_forgets_keys_that_are_out_of_use(service):
    with service.engine.begin() as connection:
        keys = [{"ordering_key": f"k{number}", "used_at": 0 if number else 4e9} for number in range(600)]
        connection.execute(tables.outbox_keys.insert(), keys)
    service.relay()
    wait_until(lambda: service.count(tables.outbox_keys) == 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"topic": "order created"}, "a topic must be"),
        ({"topic": "order.*"}, "a topic must be"),
        ({"payload": float("nan")}, "not a JSON number"),
        ({"payload": object()}, "unsupported"),
        ({"payload": "x" * 2**20}, "an event may have 1048576"),
        ({"key": ""}, "a key is"),
        ({"key": "a\0"}, "a key is"),
        ({"key": "k" * 256}, "a key is"),
        ({"key": object()}, "a key is"),
        ({"saga": "a b"}, "a saga's id must be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(sqlite_service, arguments, complaint):
    with sqlite_service.engine.begin() as connection, pytest.raises(ValueError, match=complaint):
        outbox.publish(connection, **{"topic": "t", **arguments})
    assert sqlite_service.count(tables.outbox) == 0


def test_an_engine_is_no_transaction(sqlite_service):
    with pytest.raises(TypeError, match="Session or Connection"):
        outbox.publish(sqlite_service.engine, "t")


def test_a_missing_outbox_table_names_its_remedy(tmp_path):
    session = Session(sa.create_engine(f"sqlite:///{tmp_path}/new.db"))
    with session, pytest.raises(sa.exc.OperationalError, match=r"call tcc\.events\.create_tables"):
        outbox.publish(session, "t")


def test_the_tables_can_be_part_of_the_services_own_metadata(tmp_path):
    metadata, engine = sa.MetaData(), sa.create_engine(f"sqlite:///{tmp_path}/own.db")
    events.add_tables(metadata)
    events.add_tables(metadata)
    metadata.create_all(engine)
    assert {"tcc_outbox", "tcc_inbox", "tcc_barrier"} <= set(sa.inspect(engine).get_table_names())
    with engine.connect() as connection:
        assert "AUTOINCREMENT" in connection.scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = 'tcc_outbox'"))


def test_an_async_session_publishes_through_run_sync(service):
    driver = {"sqlite": "aiosqlite", "postgresql": "psycopg", "mysql": "aiomysql"}[service.engine.dialect.name]

    async def publish():
        engine = create_async_engine(service.engine.url.set(drivername=f"{service.engine.dialect.name}+{driver}"))
        async with AsyncSession(engine) as session, session.begin():
            with pytest.raises(TypeError, match="run_sync"):
                outbox.publish(session, "t")
            await session.run_sync(outbox.publish, "t", "Zoë 🙂", key=7)
        await engine.dispose()

    tap = service.tap("t")
    asyncio.run(publish())
    service.relay()
    assert tap.payloads(1) == ["Zoë 🙂"]


def test_a_submission_is_kept_until_a_coordinator_has_it_and_holds_up_no_event(sqlite_service, recorder):
    service, path = sqlite_service, "/v1/transactions"
    aborted = Answer(409, {"id": "t1", "mode": "tcc", "state": "aborted"})
    recorder.script(path, Answer(503), Answer(200, {"login": "please"}), Answer(302), aborted)
    with service.engine.begin() as connection:
        outbox.enqueue_submission(connection, "t1", b'{"id":"t1","n":1.10}')
    tap = service.tap("t")
    service.publish("t", "event")
    service.relay(recorder.url)
    assert tap.payloads(1) == ["event"]
    wait_until(lambda: service.count(tables.outbox) == 0)
    assert [call.body for call in recorder.calls(path)] == [b'{"id":"t1","n":1.10}'] * 4


def test_a_submission_that_the_coordinator_chokes_on_is_listed_and_holds_up_no_other(sqlite_service, recorder):
    service, path = sqlite_service, "/v1/transactions"
    running = {"mode": "tcc", "state": "running"}
    recorder.script(path, lambda call: 500 if call.json["id"] == "t0" else Answer(202, call.json | running))
    with service.engine.begin() as connection:
        for number in range(100):
            outbox.enqueue_submission(connection, f"t{number}", b'{"id":"t%d"}' % number)
    service.relay(recorder.url)
    wait_until(lambda: service.count(tables.outbox) == 1)
    assert [(message.id, message.error) for message in failed_messages.list_failed(service.engine)] == [
        ("t0", "status 500")
    ]
    assert len([call for call in recorder.calls(path) if call.json["id"] != "t0"]) == 99
