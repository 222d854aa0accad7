import pytest

from coordinator import Coordinator
from tcc import Aborted


@pytest.fixture
def database(tmp_path):
    return f"sqlite:///{tmp_path}/sagas.db"


@pytest.fixture
def coordinator():
    with Coordinator() as coordinator:
        yield coordinator


@pytest.fixture
def abort(coordinator):
    """Runs a saga that must abort, and gives the exception."""

    def abort(saga, input=None, **options):
        with pytest.raises(Aborted) as caught:
            coordinator.saga(saga, input, **options)
        return caught.value

    return abort
