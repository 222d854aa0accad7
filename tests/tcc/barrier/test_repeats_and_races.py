"""Every backend gives one effect under repeats, reordering and races."""

import itertools

import pytest

from tcc import Pending, Refused
from tests.support.races import Pause, at_once, behind_a_paused_try, raising

OPERATIONS = ("try", "confirm", "cancel")

SEQUENCES = [sequence for length in range(1, 5) for sequence in itertools.product(OPERATIONS, repeat=length)]

# The contract, stated apart from the code: for the effects so far, which calls succeed and what they add.
CONTRACT = {
    (): {"try": ("try",), "cancel": ("nothing",)},
    ("nothing",): {"cancel": ()},
    ("try",): {"try": (), "confirm": ("confirm",), "cancel": ("cancel",)},
    ("try", "confirm"): {"try": (), "confirm": ()},
    ("try", "cancel"): {"cancel": ()},
}


def expected(sequence):
    so_far, statuses = (), []
    for operation in sequence:
        statuses.append(200 if operation in CONTRACT[so_far] else 409)
        so_far += CONTRACT[so_far].get(operation, ())
    return statuses, [effect for effect in so_far if effect != "nothing"]


def test_scenario_7_a_try_overtaken_by_its_cancel_reserves_nothing(ledger, id):
    assert ledger.call("cancel", id).status == 200
    assert ledger.call("try", id).refusal == "already_cancelled"
    assert ledger.effects(id) == []


@pytest.mark.parametrize("external_effects", [False, True])
def test_scenario_7_a_cancel_waits_for_the_try_inside_its_transaction(new_ledger, id, external_effects):
    ledger = new_ledger(external_effects=external_effects)
    assert [answer.status for answer in behind_a_paused_try(ledger, id, Pause(), ["cancel"])] == [200, 200]
    assert ledger.effects(id) == ["try", "cancel"]


def test_scenario_8_every_sequence_in_order(ledger, id):
    for number, sequence in enumerate(SEQUENCES):
        statuses = [ledger.call(operation, f"{id}-{number}").status for operation in sequence]
        assert (statuses, ledger.effects(f"{id}-{number}")) == expected(sequence), sequence


@pytest.mark.long
def test_scenario_8_every_sequence_in_parallel_equals_some_order(ledger, id):
    for number, sequence in enumerate(SEQUENCES):
        own_id = f"{id}-{number}"
        statuses = at_once(lambda operation, own_id=own_id: ledger.call(operation, own_id).status, sequence)
        seen = sorted(zip(sequence, statuses, strict=True)), ledger.effects(own_id)
        orders = [(order, *expected(order)) for order in itertools.permutations(sequence)]
        assert seen in [(sorted(zip(order, codes, strict=True)), effects) for order, codes, effects in orders]


@pytest.mark.parametrize("operations", [("try", "confirm"), ("try", "cancel"), ("action", "compensate")])
def test_scenario_10_sixteen_duplicates_have_one_effect_and_one_result(ledger, id, operations):
    for operation in operations:
        answers = at_once(lambda _, operation=operation: ledger.call(operation, id), range(16))
        assert answers[0].status == 200
        assert answers == [answers[0]] * 16
    assert ledger.effects(id) == list(operations)


def test_scenario_11_a_refused_try_leaves_nothing_to_cancel(ledger, id):
    ledger.hooks["try"] = raising(Refused("out of stock", "sold_out"))
    assert ledger.call("try", id)[:2] == (409, {"code": "sold_out", "message": "out of stock"})
    assert ledger.call("cancel", id).status == 200
    assert ledger.effects(id) == []


def test_scenario_14_ids_are_exact_or_rejected(ledger, id):
    assert ledger.call("cancel", f"{id}Ab").status == 200
    assert ledger.call("try", f"{id}ab").status == 200
    for bad in ["ab ", "áb", "", "ab\n", "a" * 128 + "1", "a" * 128 + "2"]:
        for answer in ledger.call("try", bad), ledger.call("try", id, branch=bad), ledger.call("try", id, run=bad):
            assert answer.refusal == "bad_header"
    longest = id.ljust(127, "x")
    for last in "12":
        assert ledger.call("try", longest + last, run="r" * 128, branch="b" * 128).status == 200
        assert ledger.effects(longest + last) == ["try"]


def test_each_run_and_branch_has_its_own_row(ledger, id):
    ledger.call("try", id, run="RUN-1")
    ledger.call("cancel", id, run="RUN-1")
    for identity in [{}, {"branch": "Stock"}]:
        ledger.call("try", id, **identity)
    assert ledger.effects(id) == ["try", "cancel", "try", "try"]


def test_a_repeated_try_must_have_the_same_payload(ledger, id):
    first = ledger.call("try", id, b'{"a": 1, "b": 1.10}')
    assert ledger.call("try", id, b'{ "b":1.10, "a":1 }') == first
    assert ledger.call("try", id, b'{"a": 2, "b": 1.10}').refusal == "payload_changed"
    assert ledger.effects(id) == ["try"]


def test_a_large_result_reaches_the_second_phase_and_every_replay(ledger, id):
    result, seen = {"text": "\0é𝄞" * 20_000}, []
    ledger.hooks = {"try": lambda *_: result, "confirm": lambda session, branch: seen.append(branch.result)}
    assert [ledger.call(operation, id).json for operation in ("try", "confirm", "try")] == [result, None, result]
    assert seen == [result]


def test_a_try_with_external_effects_that_failed_is_rerun_or_cancelled_but_not_confirmed(new_ledger, id):
    ledger, seen = new_ledger(external_effects=True), []

    def lose_the_reply(session, branch):
        seen.append(branch.idempotency_key)
        raise TimeoutError

    ledger.hooks = {"try": lose_the_reply, "cancel": lambda _, branch: seen.extend([branch.try_key, branch.result])}
    assert [ledger.call(operation, id).status for operation in ("try", "try", "confirm", "cancel", "try")] == [
        *(500, 500, 409, 200, 409)
    ]
    assert seen == [seen[0]] * 3 + [None]
    assert ledger.effects(id) == ["cancel"]


@pytest.mark.parametrize(("first", "second"), [("try", "confirm"), ("try", "cancel"), ("action", "compensate")])
def test_pending_keeps_its_writes_and_is_asked_again(ledger, id, first, second):
    results = []

    def pending_once(session, branch):
        results.append(branch.result)
        if len(results) % 2:
            raise Pending(retry_after=59.5, allow_repeats=True)
        return "approved"

    ledger.hooks = {first: pending_once, second: pending_once}
    answers = [ledger.call(operation, id) for operation in (first, first, first, second, second, second)]
    assert [answer.status for answer in answers] == [202, 200, 200] * 2
    assert answers[0].headers["Retry-After"] == "60"
    assert results == [None, None, "approved", "approved"]
    assert ledger.effects(id) == [first, first, second, second]


def test_a_pending_action_that_was_completed_at_the_coordinator_is_still_compensated(ledger, id):
    ledger.hooks["action"] = raising(Pending())
    assert ledger.call("action", id).status == 202
    assert ledger.call("compensate", id).status == 200
    assert ledger.effects(id) == ["action", "compensate"]
