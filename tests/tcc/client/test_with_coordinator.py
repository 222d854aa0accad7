"""Both clients against a real coordinator."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import tcc.events
from tcc import Aborted, AsyncClient, Branch, RequestError, Step
from tcc.protocol import new_id
from tests.support.processes import wait_until
from tests.support.recorder import Answer, Recorder

NO_FUNDS = Answer(409, {"code": "no_funds", "message": "not enough funds"})


@pytest.fixture
def client(connect, shared_coordinator):
    return connect(shared_coordinator.url)


@pytest.fixture
def id():
    return new_id()


@pytest.fixture
def part(recorder):
    return lambda name, payload=None: (name, f"{recorder.url}/{name}", payload)


@pytest.fixture
def lossy(start, shared_coordinator):
    """A proxy to the coordinator that loses the reply to the first of each POST."""
    proxy = start(Recorder())

    def forward(call):
        status, _, body = shared_coordinator.client.exchange(call.method, f"{call.path}?{call.query}", call.body, 60)
        is_first = [other.body for other in proxy.calls(call.path)].count(call.body) == 1
        return Answer(status, body, drop=call.method == "POST" and is_first)

    proxy.default = forward
    return proxy


def test_run_keeps_every_digit(client, recorder, part):
    text = b'{"amount":12345678901234567.89,"rate":1.10,"count":9223372036854775809}'
    payload = {"amount": Decimal("12345678901234567.89"), "rate": Decimal("1.10"), "count": 2**63 + 1}
    recorder.script("/card/try", Answer(200, text))
    done = client.run([Branch(*part("card", payload))])
    assert (done.state, done.branches["card"].state) == ("committed", "confirmed")
    assert [call.body for call in recorder.calls()] == [text, text]
    stored = client.get(done.id)
    for value in (done.branches["card"].result, stored.branches["card"].result, stored.raw["branches"][0]["payload"]):
        assert repr(value) == repr(payload)


def test_a_refusal_reaches_the_caller(client, recorder, part, id):
    recorder.script("/card/try", NO_FUNDS)
    with pytest.raises(Aborted, match="card: not enough funds") as aborted:
        client.run([Branch(*part("stock")), Branch(*part("card"))], id=id)
    assert (aborted.value.id, aborted.value.reason.code) == (id, "no_funds")
    assert client.wait(id).branches["stock"].state == "cancelled"


def test_bad_input_names_the_field(client):
    with pytest.raises(RequestError) as error:
        client.run([Branch("card", "not a url")])
    assert error.value.status == 400
    assert "url" in error.value.field


def test_scenario_6_one_id_runs_once_and_cannot_be_reused(client, recorder, part, id):
    plan = [Branch(*part("card", {"amount": 20}))]
    with ThreadPoolExecutor(20) as pool:
        assert all(done.committed for done in pool.map(lambda _: client.run(plan, id=id), range(20)))
    with pytest.raises(RequestError) as error:
        client.run([Branch(*part("card", {"amount": 21}))], id=id)
    assert (error.value.status, error.value.code) == (422, "id_reused")
    assert client.wait(id).raw["branches"][0]["payload"] == {"amount": 20}
    assert recorder.paths() == ["/card/try", "/card/confirm"]


def test_scenario_2_a_block_that_outlives_its_timeout_is_aborted(client, recorder, part, id):
    with pytest.raises(Aborted) as aborted, client.transaction(id, timeout=1) as tx:
        tx.try_(*part("card"))
        client.wait(id)
    assert aborted.value.reason.code == "timeout"
    assert tx.transaction.aborted
    assert "/card/confirm" not in recorder.paths()


def test_scenario_2_lost_replies_are_asked_for_again(connect, lossy, recorder, part, id):
    recorder.script("/seat/try", Answer(200, {"price": Decimal("99.90")}))
    with connect(lossy.url).transaction(id) as tx:
        seat = tx.try_(*part("seat"))
        tx.try_(*part("card", {"amount": seat["price"]}))
    assert tx.transaction.state == "committed"
    assert len(lossy.calls(f"/v1/transactions/{id}/commit")) == 2
    assert sorted(recorder.paths()) == ["/card/confirm", "/card/try", "/seat/confirm", "/seat/try"]
    assert recorder.calls("/card/try")[0].body == b'{"amount":99.90}'


def test_an_exception_in_the_block_aborts(client, recorder, part, id):
    with pytest.raises(ZeroDivisionError), client.transaction(id) as tx:
        tx.try_(*part("card"))
        raise ZeroDivisionError
    assert client.wait(id).state == "aborted"
    assert recorder.paths() == ["/card/try", "/card/cancel"]
    with pytest.raises(Aborted, match="ZeroDivisionError"), client.transaction(id):
        pytest.fail("the block of an aborted transaction must not run")


def test_a_swallowed_refusal_is_raised_again_at_the_end(client, recorder, part):
    recorder.script("/card/try", NO_FUNDS)
    with pytest.raises(Aborted, match="not enough funds"), client.transaction() as tx, pytest.raises(Aborted):
        tx.try_(*part("card"))


def test_a_committed_block_replays_and_cannot_seem_to_abort(client, recorder, part, id):
    recorder.script("/card/try", Answer(200, {"hold": 1}))
    for _ in range(2):
        with client.transaction(id) as tx:
            assert tx.try_(*part("card")) == {"hold": 1}
    with pytest.raises(RequestError) as error, client.transaction(id):
        raise ZeroDivisionError
    assert (error.value.code, type(error.value.__cause__)) == ("already_committed", ZeroDivisionError)
    with pytest.raises(RequestError) as error, client.transaction(id) as tx:
        tx.try_(*part("another"))
    assert error.value.code == "already_committed"
    assert recorder.paths() == ["/card/try", "/card/confirm"]


@pytest.mark.parametrize(("second_choice", "commits"), [("morning", True), ("evening", False)])
def test_a_resumed_block_commits_no_branch_that_it_did_not_ask_for(client, part, id, second_choice, commits):
    client.submit(id=id, open=True)
    client.add_branch(id, Branch(*part("morning")))
    try:
        with client.transaction(id) as tx:
            tx.try_(*part(second_choice))
    except Aborted as aborted:
        assert "morning" in aborted.reason.message
    assert client.wait(id).committed is tx.transaction.committed is commits


def test_a_saga_passes_results_on_waits_and_is_undone(client, recorder, part, id):
    recorder.script("/approval/action", Answer(202, headers={"Retry-After": 3600}))
    steps = [
        Step(*part("approval"), compensate=None),
        Step(*part("pay", {"amount": 20}), inputs={"approved_by": "approval.by"}),
    ]
    assert client.submit(steps, id=id).mode == "saga"
    recorder.wait_for("/approval/action")
    client.complete(id, "approval", {"by": "desk-2"})
    assert client.saga(steps, id=id).committed
    assert recorder.calls("/pay/action")[0].json == {"amount": 20, "approved_by": "desk-2"}
    assert client.undo(id).id == client.undo(id).id != id
    assert recorder.paths() == ["/approval/action", "/pay/action", "/pay/compensate"]


def test_a_pending_step_can_be_refused(client, recorder, part, id):
    recorder.script("/approval/action", Answer(202, headers={"Retry-After": 3600}))
    client.submit([Step(*part("approval"))], id=id)
    recorder.wait_for("/approval/action")
    assert client.complete(id, "approval", refused="over budget").reason.message == "over budget"


def test_a_published_machine_runs(client, recorder, id):
    task = {"Type": "ServiceTask", "ServiceName": "shop", "ServiceMethod": "pack", "Input": ["$.[sku]"], "Next": "End"}
    definition = {"Name": id, "StartState": "Pack", "States": {"Pack": task, "End": {"Type": "Succeed"}}}
    client.request("PUT", f"/v1/machines/{id}", {"definition": definition, "services": {"shop": recorder.url}})
    assert client.machine(id, {"sku": "A1"}).machine["status"] == "SU"
    assert recorder.calls("/pack")[0].json == "A1"


def test_stuck_work_is_listed_repaired_and_resolved(client, recorder, part, id):
    recorder.script("/typo", 404)
    client.run([Branch(*part(name), confirm=f"{recorder.url}/typo") for name in ("stock", "card")], id=id)
    wait_until(lambda: id in [stuck.id for stuck in client.list(stuck=True, limit=None)])
    client.retry(id, "stock", confirm=f"{recorder.url}/stock/confirm")
    client.resolve(id, "card", "captured at the terminal")
    states = {name: branch.state for name, branch in client.wait(id).branches.items()}
    assert states == {"stock": "confirmed", "card": "resolved"}


def test_a_submission_commits_or_rolls_back_with_the_session(shared_coordinator, recorder, part, tmp_path):
    client, plan = shared_coordinator.client, [Branch(*part("card", {"amount": Decimal("1.10")}))]
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    tcc.events.create_tables(engine)
    with Session(engine) as session:
        client.submit(plan, session=session)
        session.rollback()
        queued = client.submit(plan, session=session)
        session.commit()

    async def submit_in_an_async_session():
        async_engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
        async with AsyncSession(async_engine) as session, session.begin():
            transaction = await AsyncClient(client.url).submit(plan, session=session)
        await async_engine.dispose()
        return transaction

    also_queued = asyncio.run(submit_in_an_async_session())
    assert (queued.state, recorder.calls()) == ("queued", [])
    with tcc.events.Relay(engine, coordinator=client.url):
        confirms = recorder.wait_for("/card/confirm", 2)
    assert {(call.transaction_id, call.body) for call in confirms} == {
        (transaction.id, b'{"amount":1.10}') for transaction in (queued, also_queued)
    }


def test_a_run_survives_the_coordinator_s_crash(start_coordinator, recorder, part):
    coordinator = start_coordinator(token="t0ken")
    release = recorder.hold("/card/confirm")
    with ThreadPoolExecutor(1) as pool:
        coordinator.client.retry_for = 120
        running = pool.submit(coordinator.client.run, [Branch(*part("card"))])
        recorder.wait_for("/card/confirm")
        coordinator.kill()
        release.set()
        coordinator.start()
        assert running.result().committed
    assert len(recorder.calls("/card/try")) == 1


def test_parts_of_the_other_mode_are_refused_before_anything_is_called(client, part, recorder):
    branch, step = Branch(*part("stock")), Step(*part("card"))
    for start, parts in [(client.run, [step]), (client.saga, [branch]), (client.submit, [branch, step])]:
        with pytest.raises(TypeError, match=r"takes (Branch|Step) objects"):
            start(parts)
    assert recorder.calls() == []
