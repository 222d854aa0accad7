"""The actions that operators are offered, in every kind of stuck or waiting state that the simulator reaches."""

import copy
from collections import Counter
from unittest.mock import patch

import msgspec
import pytest

from coordinator.core import waiting
from coordinator.core.commands import Abort, Complete, Resolve, RetryNow
from coordinator.core.events import Reply
from coordinator.engine.write_builder import WriteBuilder
from coordinator.modes import rules_for
from coordinator.modes.machine import flow
from coordinator.service.operations import offers, planners
from coordinator.service.operations.planners import Situation
from tcc.errors import RequestError
from tcc.protocol import Outcome
from tcc.questions import ROWS
from tests.simulation.long_sagas import FIRST_SEED
from tests.simulation.world import SEEDS_PER_RESTORE, simulate

SETTLING = {"complete", "refuse", "resolve", "force", "input", "abort"}


def is_waiting(branch):
    return branch.progress.stuck or waiting.waits_for_person(branch) or waiting.waits_for_signal(branch)


def kind_of(transaction):
    def describe(plan, progress):
        flags = progress.needs_operator, progress.stuck, bool(progress.sender), plan.pivot, plan.is_foreign("try")
        return progress.state, progress.operation, progress.error_kind, flags, plan.is_wait

    calls = frozenset(describe(one.plan, one.progress) for one in transaction.branches.values() if is_waiting(one))
    return calls and (transaction.mode, transaction.state, bool(transaction.held_reason), calls)


def states_of(count):
    """One written transaction of each kind, with its time. The seeds cover faults, long sagas and restores."""
    found, next_write = {}, WriteBuilder.next_write

    def collect(builder, now, *arguments, **options):
        if (kind := kind_of(transaction := builder.rules.transaction)) and kind not in found:
            found[kind] = copy.deepcopy(transaction), now
        return next_write(builder, now, *arguments, **options)

    restores = range(SEEDS_PER_RESTORE - 1, 3 * count, SEEDS_PER_RESTORE)
    with patch.object(WriteBuilder, "next_write", collect):
        for seed in sorted({*range(count), *range(FIRST_SEED, FIRST_SEED + count // 3), *restores}):
            simulate(seed)
    return list(found.values())


def outcome(transaction, command, now):
    """The calls that go out and the stored record, apart from its audit trail, as the engine would leave them."""
    rules = rules_for(copy.deepcopy(transaction))
    try:
        if command:
            rules.apply(command, now)
    except RequestError:
        return outcome(transaction, None, now)
    calls = rules.plan_calls(now, "node")
    return calls, msgspec.json.encode(msgspec.structs.replace(rules.transaction, audit=[]))


def commands_for(name):
    return {
        "retry": RetryNow(branches=[name]),
        "force": RetryNow(force=name, branches=[]),
        "complete": Complete(name, Reply(Outcome.DONE, result=msgspec.Raw(b"null"))),
        "refuse": Complete(name, Reply(Outcome.REFUSED, message="no")),
        "resolve": Resolve(name, "by hand"),
    }


def check(transaction, now, seen):
    stored, untouched = msgspec.json.encode(transaction), outcome(transaction, None, now)
    offered = offers.Offers(transaction, Situation(now))
    whole = offered.for_transaction()
    assert ("abort" in whole) == (outcome(transaction, Abort(), now) != untouched)
    # While the participants are being asked what they hold, the way forward is to settle those questions.
    questions = [one for one in transaction.branches.values() if one.progress.operation == ROWS]
    for_questions = [name for question in questions for name in offered.for_branch(question)]
    for branch in filter(is_waiting, transaction.branches.values()):
        own, where = offered.for_branch(branch), f"{branch.name} of {transaction}"
        seen.update([*own, *whole])
        if not branch.progress.stuck or branch.progress.needs_operator:
            assert SETTLING & {*own, *whole, *for_questions}, f"a dead end at {where}"
        for name, command in commands_for(branch.name).items():
            calls, _ = result = outcome(transaction, command, now)
            is_sent = any(call.branch == branch.name for call in calls)
            has_effect = result != untouched
            has_effect = {"retry": is_sent, "force": is_sent and has_effect}.get(name, has_effect)
            assert (name in own) == has_effect, f"{name} at {where}"
        for name in own:
            example = offers.examples_for(branch)[name]
            change = planners.plan(rules_for(copy.deepcopy(transaction)), example, Situation(now))
            calls, _ = result = outcome(transaction, change.event, now)
            if name in ("retry", "force"):
                assert branch.name in [call.branch for call in calls], f"{name} sends nothing at {where}"
            else:
                assert result != untouched, f"{name} does nothing at {where}"
    assert msgspec.json.encode(transaction) == stored


@pytest.mark.parametrize("seeds", [150, pytest.param(750, marks=[pytest.mark.long, pytest.mark.timeout(900)])])
def test_every_wait_can_be_settled_and_exactly_what_has_an_effect_is_offered(seeds, monkeypatch):
    states, seen = states_of(seeds), Counter()
    monkeypatch.setattr(flow, "MAX_VISITS", 20)  # As in the simulator, so that machines replay alike.

    for transaction, now in states:
        check(transaction, now, seen)

    assert len(states) > 50
    assert any(waiting.waits_for_signal(one) for transaction, _ in states for one in transaction.branches.values())
    assert seen.keys() >= SETTLING | {"retry", "address", "header"}
