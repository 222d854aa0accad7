import pytest

from coordinator.store.database import Database
from coordinator.store.schema import migrate


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    migrate(database)
    yield database
    database.close()
