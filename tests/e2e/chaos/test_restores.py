import pytest

from tests.e2e.chaos.restores import run


@pytest.mark.long
@pytest.mark.timeout(400)
def test_money_is_conserved_when_the_store_goes_back():
    wrong, counts = run(seed=1, count=1000, other_faults=False)
    assert wrong == []
    assert counts["transfers that the store forgot"]
