"""What every store must do. A new implementation adds its URLs to `store_url`."""

from types import SimpleNamespace

import pytest

from coordinator.settings import Settings
from coordinator.store.interface import Store
from coordinator.store.opening import open_store
from tests.support.databases import DATABASES, new_database

REDIS_STORES = ["redis_alone", "redis_shards", pytest.param("redis_replicated", marks=pytest.mark.long)]


@pytest.fixture(params=[*DATABASES, "pgbouncer", *REDIS_STORES])
def store_url(request, tmp_path):
    if request.param.startswith("redis"):
        return request.getfixturevalue(request.param).new_database()
    return new_database(request, request.param, tmp_path)


@pytest.fixture
def open_again(store_url):
    """Opens the store as one more coordinator would. The result has the interface's methods and no others."""
    opened = []

    def open():
        opened.append(store := open_store(Settings(database=store_url)))
        return SimpleNamespace(**{name: getattr(store, name) for name in vars(Store) if not name.startswith("_")})

    yield open
    for store in opened:
        store.close()


@pytest.fixture
def store(open_again):
    return open_again()
