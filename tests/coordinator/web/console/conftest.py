import pytest

from tests.support.browser import READ_TOKEN, TOKEN, sign_in
from tests.support.incidents import Incidents
from tests.support.processes import CoordinatorProcess


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    settings = {"token": TOKEN, "read_token": READ_TOKEN, "saga_timeout": 60, "broker": f"sqlite:///{directory}/b.db"}
    with CoordinatorProcess(f"sqlite:///{directory}/tcc.db", **settings) as coordinator:
        yield coordinator


@pytest.fixture
def incidents(coordinator, recorder):
    return Incidents(coordinator, recorder)


@pytest.fixture
def visit(page, coordinator):
    sign_in(page, f"{coordinator.url}/console/", TOKEN)
    return lambda path: page.goto(f"{coordinator.url}/console/{path}")
