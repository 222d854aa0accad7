import pytest

from tests.support.events import Service


@pytest.fixture
def embedded_url(tmp_path):
    return f"sqlite:///{tmp_path}/broker.db"


@pytest.fixture
def service(database_url, embedded_url):
    """A service on each database."""
    with Service(database_url, embedded_url) as service:
        yield service


@pytest.fixture
def sqlite_service(tmp_path, embedded_url):
    with Service(f"sqlite:///{tmp_path}/service.db", embedded_url) as service:
        yield service
