"""Bugs that people really write, each found with the fewest faults that show it."""

import re
import runpy

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from coordinator.testing import Counterexample, SimulatedCoordinator, explore, run_async
from tcc import Branch, Participant, Refused, Step
from tests.support.ledger import effect, effects
from tests.support.processes import ROOT

URL = "http://pay/cards"
EXAMPLE = ROOT / "docs/examples/test_checkout.py"


class Payments:
    """A correct service whose handlers act on a card processor, which deduplicates by key. Subclasses break it."""

    external_effects = True

    def __init__(self, new_ledger):
        ledger = new_ledger(external_effects=self.external_effects)
        ledger.hooks = {"try": self.hold, "confirm": self.capture, "cancel": self.void}
        self.participant = ledger.participant

    def hold(self, session, branch):
        self.holds.add(branch.idempotency_key)
        return {"hold": branch.idempotency_key}

    def capture(self, session, branch):
        self.holds.discard(branch.result["hold"])
        self.charges[branch.idempotency_key] = 30

    def void(self, session, branch):
        self.holds.discard(branch.try_key)

    def scenario(self, coordinator):
        self.holds, self.charges = set(), {}
        coordinator.mount(URL, self.participant)
        coordinator.run([Branch("card", URL)], id="t")

    def invariant(self, coordinator):
        assert not self.holds, "a hold is left"
        assert sum(self.charges.values()) == (30 if coordinator.get("t").committed else 0), "the sum is wrong"


class ForgetsToDeclareExternalEffects(Payments):
    external_effects = False


class ChargesWithoutAKey(Payments):
    def capture(self, session, branch):
        self.holds.discard(branch.result["hold"])
        self.charges[len(self.charges)] = 30


class VoidsByAResultThatMayBeMissing(Payments):
    def void(self, session, branch):
        self.holds.discard(branch.result["hold"])


class VoidsByTheWrongKey(Payments):
    def void(self, session, branch):
        self.holds.discard(branch.idempotency_key)


class TakesAVoidedHoldForAnError(Payments):
    def void(self, session, branch):
        if branch.result and branch.try_key not in self.holds:
            raise Refused("no such hold")
        super().void(session, branch)


@pytest.mark.parametrize(
    ("service", "schedule", "failure"),
    [
        (ForgetsToDeclareExternalEffects, [("try", "participant_crash", 3)], "a hold is left"),
        (ChargesWithoutAKey, [("confirm", "participant_crash", 1)], "the sum is wrong"),
        (VoidsByAResultThatMayBeMissing, [("try", "participant_crash", 3)], "card cancel: HTTP 500"),
        (VoidsByTheWrongKey, [("try", "lost_reply", 3)], "a hold is left"),
        (TakesAVoidedHoldForAnError, [("try", "lost_reply", 3), ("cancel", "participant_crash", 1)], "no such hold"),
    ],
)
def test_a_handler_bug_is_found_with_the_fewest_faults(service, schedule, failure, new_ledger):
    payments = service(new_ledger)
    with pytest.raises(Counterexample, match=failure) as found:
        explore(payments.scenario, payments.invariant)
    assert [(fault.operation, fault.kind, fault.times) for fault in found.value.schedule] == schedule


def test_the_correct_service_passes(new_ledger, tcc_explore):
    payments = Payments(new_ledger)
    assert tcc_explore(payments.scenario, payments.invariant) > 100


def test_the_report_is_the_one_in_the_manual_and_its_code_replays_the_failure(new_ledger):
    payments = ChargesWithoutAKey(new_ledger)
    with pytest.raises(Counterexample) as found:
        explore(payments.scenario, payments.invariant)
    report = re.sub(r"[0-9a-f]{32}", "h1", str(found.value))
    [shown] = re.findall(r"```text\n(.*?)\n```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)
    assert [line for line in shown.splitlines() if line not in report.splitlines()] == []
    with SimulatedCoordinator() as coordinator:
        exec(report.splitlines()[-1].strip(), {"coordinator": coordinator})
        payments.scenario(coordinator)
        coordinator.drain()
        assert sum(payments.charges.values()) == 60


@pytest.mark.parametrize(
    ("lacks", "kind", "times"),
    [("idempotence", "lost_reply", 1), ("empty rollback", "lost_request", 3), ("a guard for late calls", "late", 3)],
)
def test_a_service_with_its_own_barrier_is_found_lacking(lacks, kind, times):
    def handle(operation, headers, body):
        is_done, is_undone = "action" in seen, "compensate" in seen
        if operation == "action":
            if is_undone and lacks != "a guard for late calls":
                return 409, {}, b""
            sold.append(1 if not is_done or lacks == "idempotence" else 0)
        elif not is_undone and (is_done or lacks == "empty rollback"):
            sold.append(-1)
        seen.add(operation)
        return 200, {}, b""

    def scenario(coordinator):
        seen.clear()
        sold.clear()
        coordinator.mount(URL, handle)
        coordinator.saga([Step("sell", URL)], id="t")

    seen, sold = set(), []
    with pytest.raises(Counterexample, match="returned False") as found:
        explore(scenario, lambda coordinator: sum(sold) == coordinator.get("t").committed)
    assert found.value.schedule == (("sell", "action", kind, 1, times),)


def explore_nested(parent, child, effects_of_child):
    """The child is confirmed exactly when the transaction commits, whatever becomes of its parent's attempts."""
    ids, faulted = [], set()

    def scenario(coordinator):
        coordinator.mount("http://trips", parent)
        coordinator.mount("http://seats", child)
        ids.append(f"t{len(ids)}")
        coordinator.run([Branch("trip", "http://trips")], id=ids[-1], retry={"attempts": 1})

    def invariant(coordinator):
        faulted.update(fault.branch for fault in coordinator.stage.faults)
        expected = [["try", "confirm"]] if coordinator.get(ids[-1]).committed else [[], ["try", "cancel"]]
        assert effects_of_child(ids[-1]) in expected

    explore(scenario, invariant)
    assert faulted == {"trip", "trip.seat"}


def test_a_handler_adds_a_child_branch(new_ledger):
    trips, seats = new_ledger("trips"), new_ledger("seats")
    trips.hooks["try"] = lambda session, branch: branch.try_("seat", "http://seats")
    explore_nested(trips.participant, seats.participant, seats.effects)


@pytest.mark.long
def test_an_async_handler_adds_a_child_that_is_async_too():
    engines = [create_async_engine("sqlite+aiosqlite://") for _ in range(2)]
    trips, seats = (Participant(name, engine) for name, engine in zip(("trips", "seats"), engines, strict=True))

    async def record(session, branch):
        await session.execute(effect(branch))
        if (branch.name, branch.operation) == ("trip", "try"):
            await branch.try_async("seat", "http://seats")

    async def on_database(engine, work):
        async with engine.begin() as connection:
            return await connection.run_sync(work)

    def effects_of_child(id):
        query = effects.select().where(effects.c.transaction_id == id).order_by(effects.c.id)
        return [row.operation for row in run_async(on_database(engines[1], lambda link: link.execute(query).all()))]

    try:
        for participant, engine in zip((trips, seats), engines, strict=True):
            participant.try_(participant.confirm(participant.cancel(record)))
            run_async(participant.create_tables_async())
            run_async(on_database(engine, effects.create))
        explore_nested(trips, seats, effects_of_child)
    finally:
        for engine in engines:
            run_async(engine.dispose())


def test_a_scenario_that_tests_nothing_is_an_error():
    async def never_awaited(coordinator):
        pass

    with pytest.raises(ValueError, match="called no participant"):
        explore(lambda coordinator: None, lambda coordinator: True)
    with pytest.raises(Counterexample, match=r"(?s)no fault at all.*must not be async"):
        explore(lambda coordinator: None, never_awaited)


def test_the_example_of_the_manual_passes():
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL):
        assert block in EXAMPLE.read_text()
    example = runpy.run_path(str(EXAMPLE))
    for name in ("test_a_lost_reply_costs_nothing", "test_an_abandoned_basket_is_released"):
        with SimulatedCoordinator() as coordinator:
            example[name](coordinator)
    example["test_checkout_survives_any_two_faults"]()


def test_an_invariant_that_fails_through_pytest_is_told_the_faults_too(new_ledger):
    service = ChargesWithoutAKey(new_ledger)

    def invariant(coordinator):
        if len(service.charges) > 1:
            pytest.fail("charged twice")

    with pytest.raises(pytest.fail.Exception) as failed:
        explore(service.scenario, invariant)

    assert 'coordinator.fail("card", "confirm", "participant_crash")' in failed.exconly()
