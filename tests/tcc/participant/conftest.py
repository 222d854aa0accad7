import pytest
from sqlalchemy import create_engine

from tcc import protocol
from tests.support.databases import DATABASES, new_database
from tests.support.ledger import Ledger


@pytest.fixture(autouse=True)
def no_secret_in_the_environment(monkeypatch):
    monkeypatch.delenv("TCC_SECRET", raising=False)


@pytest.fixture(scope="module", params=DATABASES)
def engine(request, tmp_path_factory):
    """Shared by a module's tests, which keep apart through `id`."""
    engine = create_engine(new_database(request, request.param, tmp_path_factory.mktemp("database")), pool_size=40)
    yield engine
    engine.dispose()


@pytest.fixture
def ledger(engine):
    return Ledger(engine)


@pytest.fixture
def sqlite(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/service.db")
    yield engine
    engine.dispose()


@pytest.fixture
def id():
    return protocol.new_id()
