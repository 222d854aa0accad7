import pytest

from tests.support.dtm import Dtm


@pytest.fixture
def dtm(shared_coordinator, recorder):
    return Dtm(shared_coordinator.url, recorder)
