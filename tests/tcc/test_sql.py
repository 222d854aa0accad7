import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import Column, MetaData, NullPool, Table, create_engine, select
from sqlalchemy.exc import DBAPIError

from tcc import sql
from tests.support.databases import MySQLFamilyServer, PostgresServer

things = Table(
    "things", MetaData(), Column("name", sql.Name(16), primary_key=True), Column("data", sql.Bytes, nullable=False)
)


@pytest.fixture
def engine(database_url):
    engine = create_engine(sql.normalise_url(database_url))
    yield engine
    engine.dispose()


def test_names_are_exact_and_bytes_are_large(engine):
    names = ["Ab", "ab", "ab ", "áb"]
    data = bytes(range(256)) * 1000
    with engine.connect() as connection:
        sql.create_tables(connection, things)
        assert all(sql.insert_if_absent(connection, things, {"name": name, "data": data}) for name in names)
        assert not sql.insert_if_absent(connection, things, {"name": "ab", "data": b""})
        assert connection.execute(select(things).order_by(things.c.name)).all() == [(name, data) for name in names]
        with pytest.raises(DBAPIError) as raised:
            sql.insert_if_absent(connection, things, {"name": "other", "data": None})
        assert not sql.is_retryable(raised.value)


def test_many_processes_may_create_the_tables_at_once(engine):
    together = threading.Barrier(6)

    def create(_):
        with engine.connect() as connection:
            together.wait()
            sql.create_tables(connection, things)
            return connection.execute(select(things)).all()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(create, range(6))) == [[]] * 6


def test_sqlite_write_lock_keeps_out_writers_but_not_readers(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/a.db", connect_args={"timeout": 0})
    with engine.begin() as first, engine.begin() as second:
        sql.take_write_lock(first)
        with pytest.raises(DBAPIError) as raised:
            sql.take_write_lock(second)
        assert sql.is_retryable(raised.value)
        assert second.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar() == 0


@pytest.mark.parametrize(
    ("scheme", "driver"),
    [("postgres", "postgresql+psycopg"), ("mariadb", "mysql+pymysql"), ("mysql+aiomysql", "mysql+aiomysql")],
)
def test_the_driver_is_named(scheme, driver):
    assert sql.normalise_url(f"{scheme}://host/name").drivername == driver


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("hunter2", "malformed"),
        ("mysql://me:hunter2@host:port/name", "malformed"),
        ("oracle://me:hunter2@host/name", "'oracle' is not supported"),
        ("mysql+nothing://me:hunter2@host/name", "no driver named 'nothing'"),
        ("mysql://me:hunter2@host/name", r"extra \[mysql\]"),
    ],
)
def test_a_bad_url_names_the_cause_and_not_the_password(url, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(sql.DatabaseURLError, match=message) as raised:
        sql.normalise_url(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("server_class", [PostgresServer, MySQLFamilyServer])
def test_a_throwaway_server_keeps_its_data_through_a_crash(server_class):
    with server_class(durable=True) as server:
        engine = create_engine(server.new_database(), poolclass=NullPool)
        with engine.connect() as connection:
            sql.create_tables(connection, things)
            sql.insert_if_absent(connection, things, {"name": "kept", "data": b""})
            connection.commit()
        server.stop(crash=True)
        server.start()
        with engine.connect() as connection:
            assert connection.scalar(select(things.c.name)) == "kept"
