from contextlib import closing

import pytest

from coordinator.settings import Settings
from coordinator.store.opening import open_store


@pytest.fixture
def opened(start):
    """Opens a store by its URL, as a coordinator would."""
    return lambda url, **settings: start(closing(open_store(Settings(database=url, **settings))))
