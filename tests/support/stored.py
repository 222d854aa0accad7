"""What a coordinator's store holds, read from outside, whichever kind of store it is."""

from contextlib import contextmanager

from sqlalchemy import NullPool, create_engine, select

from coordinator.store.redis import address, indexes
from coordinator.store.redis.store import RedisStore
from coordinator.store.sql import tables
from coordinator.store.values import IdPrefix

_columns = tables.transactions.c


def is_redis(url):
    return url.startswith("redis")


@contextmanager
def redis_store(url):
    store = RedisStore(address.parse(url))
    try:
        store.prepare(False)
        yield store
    finally:
        store.close()


def has_work(url):
    if not is_redis(url):
        return bool(_select(url, select(_columns.id).where(_columns.owner.is_not(None)).limit(1)))
    with redis_store(url) as store:  # Twice, because a row may move from one index to the other in between.
        return any(store.count(by) for by in ("state", "owner", "lane") * 2) or bool(lock_entries(store))


def stored_rows(url):
    """Each has an `id`, a `run` and a `state`."""
    if not is_redis(url):
        return _select(url, select(_columns.id, _columns.run, _columns.state))
    with redis_store(url) as store:
        return [row for ids in indexes.batches(store.find(IdPrefix(""), None), 1000) for row in store.rows(ids)]


def stored_locks(url):
    """The names of the locks that are held or awaited."""
    if not is_redis(url):
        return [row.name for row in _select(url, select(tables.locks.c.name))]
    with redis_store(url) as store:
        return [entry.partition(b"\0")[0].decode() for entry in lock_entries(store)]


def lock_entries(store):
    return [hit.rest for hit in indexes.scan(store, [store.partitions.locks], [indexes.Span(b"n")])]


def _select(url, query):
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return connection.execute(query).all()
