"""Signals, sleeps, conditions, loops, links and versions, through the API and on the test kit's clock."""

from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from coordinator import Saga, Sleep, Wait
from coordinator.monitoring import metrics
from coordinator.testing import Unfinished
from coordinator.transports import Response
from tcc import Aborted, OutcomeUnknown, Pending, Refused, RequestError, Step, exact_json, protocol

DAY = 86400


class Shop:
    """Answers every call with its own body, unless the branch has a status in `statuses`."""

    def __init__(self):
        self.calls, self.bodies, self.keys, self.statuses = [], {}, set(), {}

    def __call__(self, operation, headers, body):
        branch = headers[protocol.BRANCH_HEADER]
        if operation not in ("action", "compensate"):
            return 404, {}, b"{}"
        self.calls.append(branch if operation == "action" else f"undo {branch}")
        self.bodies[branch] = exact_json.loads(body)
        self.keys.add(headers[protocol.IDEMPOTENCY_HEADER])
        return self.statuses.get(self.calls[-1], 200), {"Retry-After": str(30 * DAY)}, body


@pytest.fixture
def kit(tcc_coordinator):
    return tcc_coordinator


@pytest.fixture
def shop(kit):
    kit.mount("http://shop", shop := Shop())
    return shop


def step(name, **options):
    return Step(name, "http://shop", **options)


def start(kit, *steps, **input):
    id = kit.submit(steps, input=input or None).id
    kit.advance(1)
    return id


def refusal(call, *arguments, **options):
    with pytest.raises(RequestError) as caught:
        call(*arguments, **options)
    return caught.value.status, caught.value.code


def states(transaction):
    return {name: branch.state for name, branch in transaction.branches.items()}


# Signals and sleeps.


def test_early_signal_is_kept_and_a_repeat_is_harmless(kit, shop):
    id = start(kit, Sleep("cool", DAY), Wait("packed"), step("ship", inputs={"weight": "packed.data.kg"}))
    kit.request("POST", f"/v1/transactions/{id}/signals/packed", b'{"data": {"kg": 1.10, "by": "a"}}')
    kit.signal(id, "packed", {"by": "a", "kg": Decimal("1.10")})
    assert refusal(kit.signal, id, "packed", {"kg": 2}) == (409, "already_signalled")
    assert refusal(kit.signal, id, "packed", refused="no") == (409, "already_signalled")
    assert refusal(kit.signal, id, "pakced") == (404, "unknown_signal")
    assert kit.wait(id).committed
    assert str(shop.bodies["ship"]["weight"]) == "1.10"
    assert kit.signal(id, "packed", {"by": "a", "kg": Decimal("1.10")}).state == "committed"
    assert [signal["name"] for signal in kit.get(id).raw["signals"]] == ["packed"]


@pytest.mark.parametrize(
    ("ending", "code", "reason"),
    [("timeout", "timed_out", "timeout"), ("abort", "already_aborted", "aborted")],
)
def test_late_sender_is_told_what_won(kit, shop, ending, code, reason):
    id = start(kit, step("charge"), Wait("packed", timeout=3 * DAY), step("ship"))
    kit.advance(3 * DAY - 10)
    view = kit.get(id).branches["packed"]
    assert (view.state, view.signal, view.until is not None, shop.calls) == ("running", "packed", True, ["charge"])
    kit.abort(id) if ending == "abort" else kit.advance(15)
    assert refusal(kit.signal, id, "packed") == (409, code)
    assert (kit.get(id).state, kit.get(id).reason.code, shop.calls) == ("aborted", reason, ["charge", "undo charge"])


def test_timeout_may_continue(kit, shop):
    id = start(kit, Wait("packed", timeout=DAY, on_timeout="continue"), step("remind", when="packed.timed_out"))
    assert kit.wait(id).branches["packed"].result == {"timed_out": True, "data": None}
    assert (shop.calls, refusal(kit.signal, id, "packed")) == (["remind"], (409, "timed_out"))


@pytest.mark.parametrize("sleep", [0, DAY])
def test_refusal_aborts(kit, shop, sleep):
    id = start(kit, step("charge"), Sleep("cool", sleep), Wait("approval", "approved"))
    kit.signal(id, "approved", refused="over budget")
    assert (str(kit.wait(id).reason), shop.calls) == ("approval: over budget", ["charge", "undo charge"])


def test_signal_for_a_skipped_or_finished_wait_is_refused(kit, shop):
    id = start(kit, Wait("approved", when="input.big"), Sleep("cool", 60), big=False)
    assert refusal(kit.signal, id, "approved") == (409, "not_awaited")
    kit.drain()
    assert refusal(kit.signal, id, "approved") == (409, "already_finished")
    assert refusal(kit.signal, start(kit, step("plain")), "approved") == (404, "unknown_signal")


def test_signal_is_kept_while_a_restart_waits_for_a_participant(kit, shop, monkeypatch):
    monkeypatch.setattr(kit.stage.mounts, "answer_question", lambda request: Response(503))
    id = start(kit, step("charge"), Wait("packed", timeout=60), step("ship"))
    kit.stage.nodes[0].crash()
    kit.advance(1)
    assert kit.signal(id, "packed").branches["packed"].state == "running"
    kit.advance(100)
    monkeypatch.undo()
    assert kit.wait(id).state == "committed"


def test_process_that_cannot_ask_keeps_a_signal_and_refuses_an_abort(kit, shop):
    saga = Saga("order").step(step("charge")).step(Wait("packed")).step(lambda ctx: 1, name="ship")
    id = kit.submit(saga).id
    kit.advance(1)
    kit._registry._targets.clear()
    kit.stage.nodes[0].crash()
    kit.advance(1)
    kit.stage.run(lambda: kit.stage.nodes[0].is_serving)
    signal, abort = (kit.stage.ask("POST", f"/v1/transactions/{id}/{to}", b"{}") for to in ("signals/packed", "abort"))
    kit.advance(10)
    assert (signal.result().status, abort.result().status) == (200, 503)
    assert b"no running coordinator" in abort.result().body
    kit.register(saga)
    assert kit.wait(id).committed


def test_signal_after_an_erasure_is_refused(kit):
    id = kit.signal(start(kit, Wait("packed")), "packed", 1).id
    kit.request("POST", "/v1/bulk/erase", {"ids": [id]})
    assert refusal(kit.signal, id, "packed", 1) == (409, "already_finished")


def test_complete_stands_in_for_the_signal(kit, shop):
    id = start(kit, Wait("approved"), step("pay", inputs={"by": "approved.data"}))
    kit.complete(id, "approved", "finance")
    kit.complete(id, "approved", "finance")
    assert (kit.wait(id).committed, shop.bodies) == (True, {"pay": {"by": "finance"}})


@pytest.mark.parametrize("payout", [{"pivot": True}, {"compensate": None}])
def test_wait_that_can_no_longer_abort_is_stuck_when_overdue(kit, shop, payout):
    id = start(kit, step("payout", **payout), Wait("receipt", timeout=DAY))
    assert not kit.get(id).stuck
    kit.advance(DAY + 5)
    assert (kit.get(id).stuck, kit.get(id).branches["receipt"].last_error[:8]) == (True, "overdue:")
    assert refusal(kit.retry, id, "receipt", force=True) == (409, "nothing_to_send")
    assert kit.signal(id, "receipt").state == "committed"


def test_sleep_is_cut_short_by_neither_a_retry_nor_a_crash(kit, shop):
    id = start(kit, Sleep("cool", 3600), step("ship"))
    kit.retry(id)
    kit.stage.nodes[0].crash()
    kit.advance(3595)
    assert shop.calls == []
    kit.advance(7)
    assert shop.calls == ["ship"]


def test_timer_fires_while_another_step_waits_for_a_paused_host(kit, shop):
    shop.statuses["slow"] = 202
    id = start(kit, Step("slow", "http://shop", after=[]), Sleep("cool", 60, after=[]))
    kit.request("POST", "/v1/participants/pause", {"participant": "shop:80"})
    kit.advance(70)
    assert states(kit.get(id)) == {"slow": "running", "cool": "done"}


def test_clock_runs_through_timers_but_not_past_a_limit(kit, shop):
    id = start(kit, Sleep("month", 30 * DAY), Wait("never"))
    assert (kit.wait(id, DAY).state, round(kit.now() / DAY, 2)) == ("running", 1)
    with pytest.raises(Unfinished, match="never waits for the signal never"):
        kit.drain()
    assert 30 * DAY < kit.now() < 31 * DAY


def test_metrics_tell_waiting_from_overdue(kit, shop):
    def gauge(name, late=0):
        text = metrics.exposition(kit.stage.nodes[0].store, kit.stage.now() + late).decode()
        return float(next(line for line in text.splitlines() if line.startswith(name)).split()[-1])

    shop.statuses["slow"] = 202
    start(kit, Sleep("cool", 2 * DAY))
    id = start(kit, Wait("packed"), step("slow"))
    kit.advance(DAY)
    assert [gauge(f'tcc_transactions_waiting{{for="{what}"}}') for what in ("signal", "timer")] == [1, 1]
    assert gauge("tcc_oldest_unfinished") == gauge("tcc_timer_overdue") == 0
    kit.signal(id, "packed")
    kit.advance(100)
    assert round(gauge("tcc_oldest_unfinished")) == 100
    assert round(gauge("tcc_timer_overdue", late=DAY)) == 102


# Conditions and loops.


@pytest.mark.parametrize("when", ["!packed.timed_out", "packed.data && !packed.timed_out"])
def test_negation_that_can_have_no_value_is_refused_at_once(kit, when):
    with pytest.raises(RequestError, match=r"write !\(a\.b\)"):
        kit.submit([Wait("packed"), step("ship", when=when)])


def test_skipped_step_is_neither_called_nor_compensated(kit, shop):
    shop.statuses["pay"] = 409
    gift, pay = step("gift", when="input.n > `5`", pivot=True), step("pay", inputs={"gift": "gift.id || 'none'"})
    run = kit.wait(start(kit, gift, pay, n=1))
    assert (run.state, states(run)["gift"], shop.calls) == ("aborted", "skipped", ["pay", "undo pay"])
    assert shop.bodies["pay"] == {"gift": "none"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"when": "input.n"}, "true or false, not a number"),
        ({"when": "!(input.typo)"}, "no field 'typo'"),
        ({"for_each": "input.n"}, "a list, not a number"),
        ({"for_each": "input.lines", "inputs": {"sku": "item.sku"}}, "no field 'sku'"),
    ],
)
def test_wrong_value_is_bad_input_and_nothing_of_the_step_starts(kit, shop, options, words):
    reason = kit.wait(start(kit, step("charge"), step("ship", **options), n=1, lines=[{"sku": 1}, {}])).reason
    assert (reason.code, reason.branch, shop.calls) == ("bad_input", "ship", ["charge", "undo charge"])
    assert words in reason.message


@pytest.mark.parametrize("parcels", [[], ["a", "b", "c"]])
def test_each_element_is_a_branch_and_the_result_is_their_list(kit, shop, parcels):
    ship = step("ship", for_each="input.parcels", payload={"fast": True}, inputs={"parcel": "item", "n": "index"})
    run = kit.saga([ship, step("bill", inputs={"all": "ship[*].parcel"})], {"parcels": parcels})
    assert run.branches["ship"].result == [{"fast": True, "parcel": one, "n": n} for n, one in enumerate(parcels)]
    assert (shop.bodies["bill"], len(shop.keys)) == ({"all": parcels}, len(parcels) + 1)
    shop.calls.clear()
    kit.undo(run.id)
    assert [shop.calls[0], *sorted(shop.calls[1:])] == ["undo bill", *(f"undo ship.{n}" for n in range(len(parcels)))]


def test_parallel_limits_the_elements_under_way(kit, shop):
    shop.statuses = {f"ship.{n}": 202 for n in range(5)}
    id = start(kit, step("charge"), step("ship", for_each="input.all", parallel=2), all=[0] * 5)
    kit.complete(id, "ship.1")
    kit.stage.nodes[0].crash()
    kit.advance(10)
    assert sorted(set(shop.calls)) == ["charge", "ship.0", "ship.1", "ship.2"]
    kit.complete(id, "ship.2", refused="lost")
    run, undone = kit.wait(id), [call for call in shop.calls if call.startswith("undo")]
    assert undone.index("undo ship.2") < undone.index("undo ship.1") < undone.index("undo charge") == 3
    assert (states(run)["ship"], states(run)["ship.3"], run.reason.branch) == ("compensated", "waiting", "ship.2")


def test_elements_with_no_compensation_are_final_effects(kit, shop):
    shop.statuses["pay.1"] = 409
    with pytest.raises(OutcomeUnknown, match="is done and has no compensation"):
        kit.saga([step("debit"), step("pay", for_each="input.all", parallel=1, compensate=None)], {"all": [1, 2]})
    assert shop.calls == ["debit", "pay.0", "pay.1"]


def test_list_that_is_too_long_starts_nothing(kit, shop):
    assert (
        refusal(kit.submit, [step("a"), step("b", for_each="input.all")], input={"all": [0] * 1001})[1] == "too_large"
    )
    run = kit.wait(start(kit, step("a", payload={"all": [0] * 1001}), step("b", for_each="a.all")))
    assert (run.reason.code, shop.calls) == ("bad_input", ["a", "undo a"])


@pytest.mark.parametrize(
    ("branch", "field"),
    [
        ({"signal": "a", "url": "http://shop"}, "url"),
        ({"signal": "a", "sleep": 1}, "sleep"),
        ({"signal": "a", "for_each": "input.all"}, "for_each"),
        ({"signal": "a", "on_timeout": "continue"}, "on_timeout"),
        ({"sleep": -1}, "sleep"),
        ({"sleep": 1, "timeout": 2}, "timeout"),
        ({"url": "http://shop", "parallel": 2}, "parallel"),
        ({"url": "http://shop", "when": True}, "when"),
        ({"url": "http://shop", "when": "input.a == true"}, "when"),
        ({"url": "http://shop", "when": "later.ok"}, "when"),
        ({"url": "http://shop", "when": "item", "for_each": "input.all"}, "when"),
        ({"url": "http://shop", "inputs": {"a": "item"}}, "inputs.a"),
        ({"url": "http://shop", "for_each": "input.all", "pivot": True}, "pivot"),
    ],
)
def test_mistakes_are_refused_with_their_field(kit, branch, field):
    with pytest.raises(RequestError) as caught:
        kit.submit([{"name": "x", **branch}], mode="saga", input={})
    assert (caught.value.status, caught.value.field) == (400, f"branches.0.{field}")


# Links.


def follow(kit, link, body=None):
    return kit.request("POST", urlsplit(link).path, body)


def test_link_does_one_thing(kit, shop):
    shop.statuses["pack"] = 202
    id = start(kit, step("pack", inputs={"done": "link", "packed": "links.packed"}), Wait("packed"), Wait("paid"))
    done, packed = shop.bodies["pack"]["done"], shop.bodies["pack"]["packed"]
    assert (done, packed) == (kit.link(id, step="pack"), kit.link(id, signal="packed"))
    other = start(kit, Wait("packed"))
    for wrong in (packed.replace("/packed/", "/paid/"), packed.replace("signals", "steps"), packed.replace(id, other)):
        assert refusal(follow, kit, wrong) == (404, "bad_link")
    assert refusal(follow, kit, packed, {"refused": "no", "by": "me"}) == (400, "unknown_field")
    assert follow(kit, packed, {"event": "packed"}) == follow(kit, done, {"result": 7}) == {"accepted": True}
    run = kit.get(id)
    assert (run.branches["pack"].result, run.branches["packed"].result["data"]) == (7, {"event": "packed"})
    follow(kit, kit.link(id, signal="paid"), {"refused": "no"})
    assert kit.wait(id).aborted
    assert refusal(kit.link, id, signal="other") == (404, "unknown_signal")


# Python.


def test_when_and_for_each_may_be_functions_and_are_asked_once(kit):
    asked = []

    def lines(ctx):
        asked.append("lines")
        return tuple(ctx["lines"])

    def add(ctx):
        ctx["total"] = ctx.get("total", 0) + ctx.item
        return ctx.index

    saga = Saga("sum").step(add, for_each=lines, when=lambda ctx: bool(ctx["lines"]))
    saga.step(Wait("approval", when=lambda ctx: ctx.get("total", 0) > 9)).step(lambda ctx: ctx.get("total"), name="end")
    kit.fail("add.1", "action", "coordinator_crash")
    run = kit.saga(saga, {"lines": [0.5, 1.25]})
    assert (run.results, asked) == ({"add": [0, 1], "approval": None, "end": 1.75}, ["lines"])
    assert type(run.context["total"]) is float
    assert kit.saga(saga, {"lines": []}).branches["add"].state == "skipped"


@pytest.mark.parametrize("options", [{"when": lambda ctx: "yes"}, {"for_each": lambda ctx: {1}}])
def test_function_of_the_wrong_type_is_bad_input(kit, options):
    with pytest.raises(Aborted) as caught:
        kit.saga(Saga("s").step(print, **options))
    assert caught.value.reason.code == "bad_input"


def test_element_is_undone_with_its_own_item_and_result(kit):
    undone = []

    def ship(ctx):
        if ctx.item == "c":
            raise Refused("too heavy")
        return ctx.item.upper()

    with pytest.raises(Aborted):
        saga = Saga("s").step(ship, undo=lambda ctx: undone.append((ctx.item, ctx.result)), for_each="input.all")
        kit.saga(saga, {"all": ["a", "b", "c", "d"]})
    assert undone == [("b", "B"), ("a", "A")]


def test_versions_run_side_by_side_and_are_listed(kit):
    old = Saga("order").step(Wait("go")).step(lambda ctx: "old", name="end")
    new = Saga("order", version=2).step(lambda ctx: 1, name="tax").step(Wait("go")).step(lambda ctx: "new", name="end")
    ids = [kit.submit(saga).id for saga in (old, new, new)]
    kit.advance(1)
    assert kit.versions() == {("order", 1): 1, ("order", 2): 2}
    assert len(kit.list(name="order", waiting="signal")) == 3
    assert [kit.signal(id, "go") and kit.wait(id).results["end"] for id in ids[:2]] == ["old", "new"]
    assert kit.versions() == {("order", 2): 1}
    assert [(run.id, run.version) for run in kit.list(name="order", version=1)] == [(ids[0], 1)]


def test_machine_starts_at_a_chosen_version(kit, shop):
    for signal in ("first", "second"):
        definition = {"Name": "m", "StartState": "W", "States": {"W": {"Type": "Wait", "Signal": signal}}}
        kit.publish(definition, {})
    old, new = kit.submit(machine="m", version=1), kit.submit(machine="m")
    assert kit.versions() == {("m", 1): 1, ("m", 2): 1}
    assert kit.signal(old.id, "first").committed and follow(kit, kit.link(new.id, signal="second"))
    assert [run.state for run in kit.list(name="m", version=2)] == ["committed"]
    assert refusal(kit.submit, machine="m", version=3) == (404, "machine_not_found")


CHANGES = {
    "step 'tax' was added": lambda saga, run: saga.step(run, name="tax").step(run, run, name="ship"),
    "step 'ship' was removed": lambda saga, run: saga,
    "step 'ship' has lost its undo": lambda saga, run: saga.step(run, name="ship"),
    "step 'ship' was a function and is now a sleep": lambda saga, run: saga.step(Sleep("ship", 1)),
}


@pytest.mark.parametrize("aborts", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_saga_neither_runs_nor_compensates_an_old_run(kit, change, aborts):
    ran = []

    def charge(ctx):
        ran.append(ctx.step)

    def begin():
        return Saga("order").step(charge, undo=lambda ctx: ran.append("refund")).step(Wait("go"))

    def deploy(saga):
        kit._registry._targets.clear()
        kit.register(saga)
        kit.stage.local._compared.clear()

    original = begin().step(charge, charge, name="ship")
    id = kit.submit(original).id
    kit.advance(1)
    deploy(CHANGES[change](begin(), charge))
    kit.signal(id, "go", refused="no" if aborts else None)
    kit.advance(600)
    run = kit.get(id)
    assert (ran, run.stuck, run.state) == (["charge"], True, "aborting" if aborts else "running")
    assert change in run.branches["charge" if aborts else "ship"].last_error
    deploy(original)
    assert (kit.wait(id).finished, ran) == (True, ["charge", "refund" if aborts else "ship"])


def test_recover_does_not_wait_for_a_sleep_or_a_signal(kit):
    def ask(ctx):
        raise Pending(DAY)

    kit.submit(Saga("s").step(Sleep("cool", DAY)).step(Wait("go", after=[])).step(ask, after=[]))
    assert [run.state for run in kit.recover()] == ["running"]
    assert kit.now() < 5
