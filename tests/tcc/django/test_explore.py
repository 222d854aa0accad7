"""`explore` on Django participants."""

import pytest

from coordinator.testing import Counterexample, explore
from tcc import Branch

pytestmark = pytest.mark.long


def explore_wallet(bank, read, **options):
    def move(amount):
        def handler(connection, branch):
            account = read(bank.accounts)
            account.balance += amount
            account.save()

        return handler

    wallet = bank.participant(move(-30), **options)
    wallet.confirm(lambda connection, branch: None)
    wallet.cancel(move(30))

    def scenario(coordinator):
        bank.reset()
        coordinator.mount("http://bank/wallet", wallet)
        coordinator.run([Branch("wallet", "http://bank/wallet")], id="order-7")

    return explore(
        scenario, lambda coordinator: bank.balance() == (970 if coordinator.get("order-7").committed else 1000)
    )


def test_a_handler_that_reads_and_saves_survives_any_two_faults(bank):
    assert explore_wallet(bank, lambda accounts: accounts.get(id=1)) > 50


@pytest.mark.parametrize("url", ["sqlite", "postgresql"], indirect=True)
@pytest.mark.filterwarnings("error::coordinator.testing.NotExplored")
def test_without_isolation_a_read_needs_a_lock(bank):
    with pytest.raises(Counterexample, match="reads accounts with no lock"):
        explore_wallet(bank, lambda accounts: accounts.get(id=1), serializable=False)
    assert explore_wallet(bank, lambda accounts: accounts.select_for_update().get(id=1), serializable=False) > 50
