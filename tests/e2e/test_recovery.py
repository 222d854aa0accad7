"""Coordinators that crash, pause, disagree about the time or lose their database."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
import requests
from sqlalchemy import create_engine, text

from coordinator.core.model import Branch, Plan, Progress, Transaction
from coordinator.engine.write_builder import WriteBuilder
from coordinator.modes import rules_for
from coordinator.store.records import Layout
from coordinator.store.sql.store import SqlStore
from tcc.protocol import new_id
from tests.support.api import QUICK, Guarded, ending, get, listed, post, stuck, tcc
from tests.support.databases import MySQLFamilyServer, PostgresServer
from tests.support.processes import TCC, CoordinatorProcess, Gunicorn, Process, run_tcc, wait_until
from tests.support.recorder import Answer, Recorder


class InEveryState:
    """Transactions held just after each change of state, with the held call already applied at the participant."""

    def __init__(self, coordinator, recorder, directory):
        self.release = threading.Event()
        self.stock = Guarded(recorder, directory, "stock")
        self.held_at = {new_id(): operation for operation in ("try", "confirm", "cancel", "notify")}
        for operation in ("try", "confirm", "cancel"):
            recorder.script(f"/stock/{operation}", self._answer)
        recorder.script("/no/try", Answer(409, delay=0.2))
        recorder.script("/notify", Answer(hold=self.release))
        for id, operation in self.held_at.items():
            names = ["stock", "no"] if operation == "cancel" else ["stock"]
            notify = {"notify": f"{recorder.url}/notify"} if operation == "notify" else {}
            post(coordinator, "", tcc(recorder, *names, id=id, wait=0, timeout=120, call_timeout=120, **notify))
            recorder.wait_for("/notify" if notify else f"/stock/{operation}", transaction_id=id)
        self.abandoned = post(coordinator, "", tcc(recorder, "stock", open=True, timeout=3)).json()["id"]

    def _answer(self, call):
        is_held = self.held_at.get(call.transaction_id) == call.headers["TCC-Operation"]
        return self.stock.answer(call, hold=self.release if is_held else None)

    def assert_finished(self, coordinator):
        for id, operation in [*self.held_at.items(), (self.abandoned, "cancel")]:
            done = ending(coordinator, id)
            assert done["state"] == ("aborted" if operation == "cancel" else "committed")
            self.stock.assert_agrees(done)
            if operation == "notify":
                wait_until(lambda id=id: get(coordinator, id)["notification"]["state"] == "done")


def test_scenario_16_work_of_a_killed_coordinator_is_finished_by_a_worker(
    start, start_coordinator, database_url, recorder, tmp_path
):
    coordinator = start_coordinator(database=database_url)
    start(Process([*TCC, "worker", "--database", database_url])).wait_for_output("retry jobs")
    work = InEveryState(coordinator, recorder, tmp_path)

    coordinator.kill()
    work.release.set()

    recorder.wait_for("/notify", 2)
    recorder.wait_for("/stock/cancel", transaction_id=work.abandoned)
    work.assert_finished(coordinator.start())


@pytest.mark.parametrize("server_class", [PostgresServer, MySQLFamilyServer])
def test_scenario_16_database_outage_fails_readiness_and_heals(
    start, start_coordinator, server_class, recorder, tmp_path
):
    server = start(server_class(durable=True))
    coordinator = start_coordinator(database=server.new_database())
    work = InEveryState(coordinator, recorder, tmp_path)

    server.stop(crash=True)
    work.release.set()

    refusal = post(coordinator, "", late := tcc(recorder, "late"))
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    assert requests.get(f"{coordinator.url}/readyz").status_code == 503
    assert requests.get(f"{coordinator.url}/healthz").status_code == 200
    assert not recorder.calls("/late/try")
    server.start()
    wait_until(coordinator.is_ready)
    work.assert_finished(coordinator)
    assert post(coordinator, "", late).status_code == 200
    assert "Traceback" not in coordinator.output


def test_scenario_17_three_coordinators_call_as_one_and_a_paused_owner_does_no_harm(
    start, database_url, recorder, tmp_path
):
    owner, *others = nodes = [CoordinatorProcess(database_url) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(start, nodes))
    recorder.script("/failing/confirm", 500)
    failing = tcc(recorder, "failing", retry={"interval": 0.4, "max_interval": 0.4})
    assert {post(node, "", failing).status_code for node in nodes} == {202}
    times = [call.at for call in recorder.wait_for("/failing/confirm", 6)]
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.29

    release = threading.Event()
    recorder.script("/first/action", Answer(hold=release), 409)
    saga = tcc(recorder, "first", "second", mode="saga", wait=0, call_timeout=120)
    post(owner, "", saga)
    recorder.wait_for("/first/action")
    pause_outside_a_write(owner, database_url)
    release.set()  # The owner will wake to a success that has been overtaken.
    assert ending(others[0], saga["id"])["state"] == "aborted"
    owner.signal(signal.SIGCONT)

    assert post(owner, "", tcc(recorder, "after")).status_code == 200
    wait_until(lambda: len(get(owner, saga["id"])["branches"][0]["history"]) == 4)
    assert recorder.paths(saga["id"]) == ["/first/action", "/first/action", "/first/compensate"]
    assert get(owner, saga["id"])["state"] == "aborted"


def pause_outside_a_write(process, database_url):
    """A process that is paused while it holds SQLite's one write lock stops every other."""
    process.signal(signal.SIGSTOP)
    if database_url.startswith("sqlite"):
        engine = create_engine(database_url, connect_args={"timeout": 1})
        try:
            with engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
        except Exception:
            process.signal(signal.SIGCONT)
            time.sleep(0.05)
            pause_outside_a_write(process, database_url)


def test_requests_of_one_transaction_may_go_to_any_coordinator(start_coordinator, database_url, recorder):
    one, other = (start_coordinator(database=database_url) for _ in "12")
    held, id = recorder.hold("/a/try"), new_id()
    post(one, "", {"id": id, "open": True})
    post(one, f"/{id}/branches", {"name": "a", "url": f"{recorder.url}/a", "wait": 0})
    assert post(other, f"/{id}/branches", {"name": "b", "url": f"{recorder.url}/b"}).status_code == 200
    threading.Timer(0.3, held.set).start()

    assert post(other, f"/{id}/commit", {"wait": 60}).status_code == 200
    assert sorted(recorder.paths()) == ["/a/confirm", "/a/try", "/b/confirm", "/b/try"]


def test_scenario_4_unfinished_work_outlives_the_retention(start_coordinator, database_url, recorder):
    coordinator = start_coordinator(database=database_url, retention=1)
    recorder.script("/b/confirm", 500)
    unfinished = post(coordinator, "", tcc(recorder, "b", retry=QUICK)).json()["id"]
    post(coordinator, "", finished := tcc(recorder, "a"))

    wait_until(lambda: get(coordinator, finished["id"]) is None, "the purge")
    recorder.script("/b/confirm", 200)

    assert coordinator.client.wait(unfinished).state == "committed"
    assert post(coordinator, "", finished).status_code == 200
    assert len({call.headers["TCC-Run"] for call in recorder.calls("/a/try")}) == 2


def test_scenario_18_clocks_and_zones_do_not_change_deadlines_or_backoff(start, database_url, recorder):
    zone = {"postgresql": "?options=-ctimezone%3DEST5", "mysql": "?init_command=SET+time_zone%3D'-05:00'"}
    url = database_url + zone.get(database_url.split("+")[0], "")
    change = datetime.now(UTC) + timedelta(hours=8, seconds=4)
    daylight_saving = f"AAA-8BBB,{change.timetuple().tm_yday - 1}/{change:%H:%M:%S},365/23"
    plain = start(CoordinatorProcess(url, env={"TZ": daylight_saving}))
    ahead = CoordinatorProcess(url)
    skew = "import time; real = time.time; time.time = lambda: real() + 300; from coordinator.cli import main; main()"
    ahead.command[:3] = [sys.executable, "-c", skew]
    start(ahead)
    recorder.script("/b/confirm", 500, 200)
    started = time.monotonic()

    opened = [post(node, "", tcc(recorder, "a", open=True, timeout=4)).json() for node in (plain, ahead)]
    post(ahead, "", tcc(recorder, "b", retry={"interval": 4}))

    for transaction in opened:
        assert abs(datetime.fromisoformat(transaction["created_at"]).timestamp() - time.time()) < 60
        assert recorder.wait_for("/a/cancel", transaction_id=transaction["id"])[0].at - started >= 3.9
    first, second = recorder.wait_for("/b/confirm", 2)
    assert second.at - first.at >= 2.9


@pytest.mark.long
def test_scenario_19_hanging_participant_holds_up_nobody_and_its_backlog_drains(
    start, start_coordinator, database_url, recorder
):
    coordinator = start_coordinator(database=database_url, host_limit=10, max_active=60)
    hanging = start(Recorder())
    release = hanging.hold("/a/confirm")
    slow = {"wait": 0, "timeout": 600, "call_timeout": 3, "retry": {"interval": 600, "stuck_after": 1}}

    def submit(_):
        request = tcc(recorder, "a", **slow)
        request["branches"][0]["confirm"] = f"{hanging.url}/a/confirm"
        wait_until(lambda: post(coordinator, "", request).status_code == 202)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(submit, range(300)))
    assert [coordinator.client.request("POST", "/v1/transactions", tcc(recorder, "b"))["state"] for _ in range(20)] == [
        "committed"
    ] * 20
    wait_until(lambda: len(listed(coordinator, stuck="true", limit=1000)) == 300, "the backlog to show")
    assert len(hanging.calls()) < 200

    release.set()
    # Its answer shows that the host is back: nothing waits out its 600 s.
    wait_until(lambda: post(coordinator, "", tcc(hanging, "a")).status_code == 200)
    wait_until(lambda: not listed(coordinator, state="committing"), "the backlog to drain")


def test_dead_host_is_probed_and_its_alerts_are_summarised(start, start_coordinator, recorder):
    alerts = start(Recorder())
    alerts.script("/", 500, 200)
    coordinator = start_coordinator(alert_url=f"{alerts.url}/")
    recorder.script("/a/confirm", 503)
    ids = {
        post(coordinator, "", tcc(recorder, "a", wait=0, retry={"max_interval": 0.2})).json()["id"] for _ in range(40)
    }
    coordinator.wait_for_output("is down")
    stuck(coordinator, max(ids))

    before, started = len(recorder.calls()), time.monotonic()
    recorder.wait_for("/a/confirm", len(recorder.calls("/a/confirm")) + 2)
    assert len(recorder.calls()) - before <= time.monotonic() - started + 2
    wait_until(lambda: sum(call.json["count"] for call in alerts.calls()[1:]) == 40, "every alert")
    assert len(alerts.calls()) < 10

    recorder.script("/a/confirm", 200)
    assert {ending(coordinator, id)["state"] for id in ids} == {"committed"}


def test_work_that_no_coordinator_can_do_shows_as_stuck(start_coordinator, database_url, recorder):
    coordinator = start_coordinator(database=database_url, alert_url=f"{recorder.url}/alerts")
    database = SqlStore(database_url)
    for id, age in (("abandoned", 400), ("recent", 10)):
        step = {"a": Branch(Plan("a", "local:signup/a"), Progress())}
        rules = rules_for(Transaction(id, id, "saga", now := time.time() - age, branches=step))
        rules.plan_calls(now, None)
        database.save([WriteBuilder(rules, None, Layout()).next_write(now, "gone", keeps_timer=False)])
    database.close()

    [alert] = recorder.wait_for("/alerts")

    assert (alert.json["ids"], alert.json["participant"]) == (["abandoned"], "local:signup")
    assert [get(coordinator, id)["stuck"] for id in ("abandoned", "recent")] == [True, False]


def test_callers_who_only_wait_do_not_stop_recovery(start_coordinator, recorder):
    coordinator = start_coordinator(max_active=4)
    recorder.script("/a/confirm", 500, 200)
    due = post(coordinator, "", tcc(recorder, "a", retry={"interval": 4})).json()["id"]
    idle = [post(coordinator, "", {"open": True, "timeout": 600}).json()["id"] for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(requests.get, f"{coordinator.url}/v1/transactions/{id}?wait=120") for id in idle]
        assert ending(coordinator, due)["state"] == "committed"
        for id in idle:
            post(coordinator, f"/{id}/abort")
    assert {wait.result().json()["state"] for wait in waits} == {"aborted"}


def test_full_coordinator_refuses_before_it_stores(start_coordinator, recorder):
    coordinator = start_coordinator(max_active=4, host_limit=2)
    held = recorder.hold("/a/try")
    accepted = [post(coordinator, "", tcc(recorder, "a", wait=0)).json()["id"] for _ in range(4)]

    refusal = post(coordinator, "", extra := tcc(recorder, "a"))

    assert (refusal.status_code, refusal.json()["code"], refusal.headers["Retry-After"]) == (503, "overloaded", "1")
    assert get(coordinator, extra["id"]) is None
    assert len(recorder.wait_for("/a/try", 2)) == 2
    held.set()
    assert {ending(coordinator, id)["state"] for id in accepted} == {"committed"}


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_a_transaction_in_flight_finish(start_coordinator, recorder, workers):
    coordinator = start_coordinator("--workers", workers)
    recorder.script("/a/try", Answer(delay=1))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(post, coordinator, "", tcc(recorder, "a"))
        recorder.wait_for("/a/try")

        assert coordinator.stop() == 0

    assert reply.result().status_code == 200
    assert recorder.paths() == ["/a/try", "/a/confirm"]
    assert "Traceback" not in coordinator.output


@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_scenario_22_gunicorn_recovers_with_no_request(start, recorder, tmp_path, options):
    variables = {"TCC_DATABASE": f"sqlite:///{tmp_path}/tcc.db"}
    server = start(Gunicorn("coordinator:create_app(no_token=True)", "-w", 4, *options, env=variables))
    recorder.hold("/a/confirm")
    post(server, "", request := tcc(recorder, "a", wait=0, call_timeout=120))
    recorder.wait_for("/a/confirm")
    recorder.script("/a/confirm", 500, 500, 200)

    server.restart()

    recorder.wait_for("/a/confirm", 4)
    assert ending(server, request["id"])["branches"][0]["attempts"] == len(recorder.calls()) == 5


def test_coordinator_still_calls_in_a_child_forked_after_it_has_run(recorder, tmp_path):
    program = f"""
import os, coordinator
web = coordinator.create_app(no_token=True, database="sqlite:///{tmp_path}/tcc.db").test_client()
request = {{"branches": [{{"name": "a", "url": "{recorder.url}/a"}}]}}
run = lambda: web.post("/v1/transactions", json=request).status_code
assert run() == 200
if os.fork() == 0:
    os._exit(run() - 200)
assert os.wait()[1] == 0 and run() == 200
"""
    with Process([sys.executable, "-c", program]) as process:
        assert process.wait() == 0, process.output
    assert recorder.paths() == ["/a/try", "/a/confirm"] * 3


def test_children_that_fork_and_exit_leave_the_calls_of_their_parent_alone(recorder, tmp_path):
    program = f"""
import os, coordinator, requests
web = coordinator.create_app(no_token=True, database="sqlite:///{tmp_path}/tcc.db").test_client()
def run(name, **options):
    request = {{"id": name, "branches": [{{"name": name, "url": "{recorder.url}/" + name}}], **options}}
    return web.post("/v1/transactions", json=request).status_code
assert run("parent", wait=0) == 202
for generation in ("child", "grandchild"):
    if os.fork():
        assert os.wait()[1] == 0
        break
    assert run(generation) == 200
if generation == "child":
    requests.get("{recorder.url}/release")
    assert run("parent") == 200
"""
    release = recorder.hold("/parent/try")
    recorder.script("/release", lambda _call: release.set() or 200)
    with Process([sys.executable, "-c", program]) as process:
        assert process.wait() == 0, process.output
    assert [len(recorder.calls(f"/{name}/try")) for name in ("parent", "child", "grandchild")] == [1, 1, 1]


def test_scenario_23_eight_start_at_once_and_a_newer_schema_is_refused(start, database_url):
    program = """
import signal, sys, alembic.command
from coordinator.settings import Settings
from coordinator.store.opening import open_store
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("loaded")
signal.sigwait([signal.SIGUSR1])
open_store(Settings(database=sys.argv[1]))
"""
    processes = [start(Process([sys.executable, "-c", program, database_url])) for _ in range(8)]
    for process in processes:
        process.wait_for_output("loaded")
    for process in processes:
        process.signal(signal.SIGUSR1)
    assert [process.wait() for process in processes] == [0] * 8, [process.output for process in processes]

    with create_engine(database_url).begin() as connection:
        assert connection.execute(text("UPDATE tcc_schema_version SET version_num = '9999'")).rowcount == 1
    refusal = run_tcc("worker", "--database", database_url)
    assert refusal.returncode == 1
    assert refusal.stderr.startswith("Error: the database has schema 9999, newer than")
    assert refusal.stderr.count("\n") == 1
