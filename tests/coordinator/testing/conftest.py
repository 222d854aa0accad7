import pytest
from sqlalchemy import create_engine

from tests.support.ledger import Ledger


@pytest.fixture
def new_ledger():
    """Each has a database of its own, in memory."""
    ledgers = []

    def new(name="stock", **options):
        ledgers.append(Ledger(create_engine("sqlite://"), name, **options))
        return ledgers[-1]

    yield new
    for ledger in ledgers:
        ledger.engine.dispose()
