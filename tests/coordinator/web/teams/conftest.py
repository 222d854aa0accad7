import pytest

from tests.support.processes import CoordinatorProcess
from tests.support.teams import ROOT_TOKEN, SSO_SECRET, Holder


@pytest.fixture(scope="session")
def company(tmp_path_factory):
    """One coordinator with named tokens for these tests. Use teams of your own."""
    directory = tmp_path_factory.mktemp("company")
    settings = {"sso_secret": SSO_SECRET, "sso_groups": "platform=admin,on call=operator:shop,support=viewer"}
    # These add parts to the pages and a layer to the store, and both must work for teams and viewers.
    settings |= {"saga_timeout": 60, "broker": f"sqlite:///{directory}/broker.db", "encryption_key": "k" * 16}
    with CoordinatorProcess(f"sqlite:///{directory}/tcc.db", token=ROOT_TOKEN, **settings) as coordinator:
        yield coordinator
        assert "Traceback" not in coordinator.output


@pytest.fixture
def holder(company, start):
    return lambda role=None, at=company, **options: start(Holder(at, role, **options))
