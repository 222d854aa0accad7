"""Each feature of a running coordinator, once, on an encrypted Redis store."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from coordinator import Coordinator
from coordinator.store.redis.partitions import Partitions
from tcc import Aborted, Branch, Sleep, Step, Wait
from tests.support import api
from tests.support.incidents import Incidents
from tests.support.processes import ROOT, CoordinatorProcess, run_tcc, wait_until
from tests.support.recorder import Answer, Recorder
from tests.support.redis_servers import RedisCluster, RedisServer
from tests.support.teams import ROOT_TOKEN, Holder

pytestmark = pytest.mark.long

KEY = "a key of sixteen or more"
MACHINE = {
    "Name": "approve",
    "StartState": "Wait",
    "States": {"Wait": {"Type": "Wait", "Signal": "go", "Next": "Done"}, "Done": {"Type": "Succeed"}},
}


@pytest.fixture(scope="module", params=["redis_alone", "redis_replicated"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def hook():
    with Recorder() as hook:
        yield hook


@pytest.fixture(scope="module")
def coordinator(server, hook):
    settings = {"token": ROOT_TOKEN, "encryption_key": KEY, "alert_url": f"{hook.url}/alerts"}
    with CoordinatorProcess(server.new_database(), "--workers", 2, **settings) as coordinator:
        yield coordinator


def command(coordinator, *arguments):
    return run_tcc(*arguments, env={"TCC_URL": coordinator.url, "TCC_TOKEN": ROOT_TOKEN})


def test_tcc_commits_and_aborts_and_a_saga_is_undone(coordinator, recorder):
    client = coordinator.client
    recorder.script("/no/try", 409)

    assert client.run([Branch("a", f"{recorder.url}/a")]).committed
    with pytest.raises(Aborted):
        client.run([Branch(name, f"{recorder.url}/{name}") for name in ("a", "no")])
    saga = client.saga([Step("s", f"{recorder.url}/s")])
    client.wait(client.undo(saga.id).id)
    assert len(recorder.calls("/s/compensate")) == 1


def test_a_saga_and_a_machine_wait_for_signals_and_timers(coordinator, recorder):
    client = coordinator.client
    steps = [Wait("go"), Sleep("rest", 3), Step("ship", recorder.url, for_each="input.parcels", inputs={"p": "item"})]
    client.request("PUT", "/v1/machines/approve", {"definition": MACHINE})
    saga = client.submit(steps, input={"parcels": [1, 2]}).id
    machine = client.request("POST", "/v1/transactions", {"mode": "machine", "machine": "approve", "wait": 0})["id"]

    waiting = client.request("GET", "/v1/transactions?waiting=signal")["transactions"]
    assert {one["id"] for one in waiting} == {saga, machine}
    for id in saga, machine:
        client.signal(id, "go", {})

    assert [client.wait(id).state for id in (saga, machine)] == ["committed"] * 2
    assert [call.json["p"] for call in recorder.calls()] == [1, 2]


def test_sagas_that_share_a_lock_take_turns(coordinator, recorder):
    recorder.default = Answer(delay=0.02)
    steps = [Step(name, f"{recorder.url}/{name}") for name in "ab"]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: coordinator.client.saga(steps, locks=["account", f"own{n % 2}"]), range(16)))

    ids = [call.transaction_id for call in recorder.calls()]
    assert (len(ids), ids[::2]) == (32, ids[1::2])


def test_teams_labels_export_and_erasing(coordinator, server, recorder):
    shop, other = (Holder(coordinator, "caller", team=team) for team in ("shop", "other"))
    id = shop.client.run([Branch("a", recorder.url, {"card": "4242-4242" * 500})], labels={"customer": "42"}).id

    assert [[one.id for one in who.client.list(labels={"customer": "42"})] for who in (shop, other)] == [[id], []]
    assert "4242-4242" in command(coordinator, "export", "--label", "customer:42").stdout
    files = [file for node in getattr(server, "nodes", [server]) for file in node.directory.rglob("*.aof")]
    stored = b"".join(file.read_bytes() for file in files)
    assert (id.encode() in stored, b"4242-4242" in stored) == (True, False)
    assert command(coordinator, "erase", "--label", "customer:42", "--yes").returncode == 0
    erased = coordinator.client.request("GET", f"/v1/transactions/{id}")
    assert (erased["state"], "4242-4242" in str(erased)) == ("committed", False)


def test_stuck_work_is_alerted_counted_and_shown(coordinator, recorder, hook):
    id = Incidents(coordinator, recorder, ROOT_TOKEN).stuck()
    operator = Holder(coordinator, "admin")
    bearer = {"Authorization": f"Bearer {operator.token}"}

    wait_until(lambda: any(id in call.body.decode() for call in hook.calls("/alerts")), "the alert")
    assert id in command(coordinator, "list", "--stuck").stdout
    assert "tcc_transactions_stuck" in requests.get(f"{coordinator.url}/metrics", headers=bearer, timeout=9).text
    assert "purge" in command(coordinator, "jobs").stdout
    operator.sign_in()
    for page in "", "transactions", f"transactions/{id}", "waiting", "participants", "machines/", "jobs", "audit":
        reply = operator.get(f"{coordinator.url}/console/{page}", timeout=30)
        assert (page, reply.status_code, "Sign out" in reply.text) == (page, 200, True)


def test_what_has_finished_is_purged_and_a_program_can_have_its_own_coordinator(server, recorder):
    with Coordinator(server.new_database(), retention=1) as coordinator:
        coordinator.run([Branch("a", recorder.url)])
        assert list(coordinator.list())
        wait_until(lambda: not list(coordinator.list()), "the purge")


def test_a_restored_store_asks_its_participants_and_is_reconciled(start, start_coordinator, recorder, tmp_path):
    redis, stock = start(RedisServer()), api.Guarded(recorder, tmp_path, "stock")
    for question in "@rows", "@holds":
        recorder.script(f"/stock/{question}", stock.answer)
    coordinator, scripts = start_coordinator(database=redis.url, token=ROOT_TOKEN), ROOT / "docs/examples/redis"
    client, url = coordinator.client, f"{recorder.url}/stock"

    def hold(id):
        client.submit([Branch("stock", url)], id=id, open=True, timeout=600)
        wait_until(lambda: client.get(id).branches["stock"].state == "tried")

    hold("across")
    subprocess.run([scripts / "backup.sh", redis.directory, tmp_path / "copy", "-p", str(redis.port)], check=True)
    client.commit("across")
    hold("after")
    coordinator.kill()
    redis.kill()
    subprocess.run([scripts / "restore.sh", tmp_path / "copy", redis.directory], check=True)
    redis.start()
    coordinator.start()

    reconciled = command(coordinator, "reconcile", url, "--apply", "--no-others")
    assert reconciled.returncode == 0, reconciled.stdout + reconciled.stderr
    wait_until(lambda: stock.effects("after") == ["try", "cancel"], reconciled.stdout)
    assert (client.wait("across").state, stock.effects("across")) == ("committed", ["try", "confirm"])


def test_one_shard_that_is_restored_under_a_running_coordinator_is_noticed(
    start, start_coordinator, recorder, tmp_path
):
    cluster, stock = start(RedisCluster()), api.Guarded(recorder, tmp_path, "stock")
    recorder.script("/stock/@rows", stock.answer)
    client, scripts = start_coordinator(database=cluster.url).client, ROOT / "docs/examples/redis"
    shard = cluster.owner_of(Partitions("tcc", 256).of("across").slot)
    client.submit([Branch("stock", f"{recorder.url}/stock")], id="across", open=True, timeout=8)
    wait_until(lambda: client.get("across").branches["stock"].state == "tried")

    subprocess.run([scripts / "backup.sh", shard.directory, tmp_path / "copy", "-p", str(shard.port)], check=True)
    client.commit("across")
    wait_until(lambda: client.get("across").state == "committed")
    shard.kill()
    subprocess.run([scripts / "restore.sh", tmp_path / "copy", shard.directory], check=True)
    shard.start()

    recorder.wait_for("/stock/@rows", timeout=30)
    assert (client.wait("across").state, recorder.calls("/stock/cancel")) == ("committed", [])
