import pytest

from tests.support.processes import CoordinatorProcess
from tests.support.teams import ROOT_TOKEN, SSO_SECRET, Holder


@pytest.fixture(scope="session")
def company(tmp_path_factory):
    """One coordinator with named tokens for these tests. Use teams of your own."""
    database = f"sqlite:///{tmp_path_factory.mktemp('company')}/tcc.db"
    groups = "platform=admin,on call=operator:shop,support=viewer"
    with CoordinatorProcess(database, token=ROOT_TOKEN, sso_secret=SSO_SECRET, sso_groups=groups) as coordinator:
        yield coordinator
        assert "Traceback" not in coordinator.output


@pytest.fixture
def holder(company, start):
    return lambda role=None, at=company, **options: start(Holder(at, role, **options))
