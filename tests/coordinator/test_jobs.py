"""The periodic jobs: who runs them and when, what they show, and the other ways to run them."""

import asyncio
import re
from datetime import UTC, datetime
from types import SimpleNamespace

import flask
import pytest
import requests
from apscheduler.events import EVENT_JOB_EXECUTED
from apscheduler.schedulers.background import BackgroundScheduler
from click.testing import CliRunner

from coordinator import Coordinator
from coordinator.cli import main
from coordinator.scheduler import shared
from coordinator.scheduler.job import Job, Outcome
from coordinator.settings import Settings
from coordinator.store import claims, nodes, shared_settings
from coordinator.store.opening import open_store
from tests.coordinator.store.driven import Driven
from tests.support import api
from tests.support.processes import ROOT, run_tcc, wait_until

MIDNIGHT, HOUR = datetime(2030, 1, 1, tzinfo=UTC).timestamp(), 3600


@pytest.fixture
def database(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def store(database):
    yield (store := open_store(Settings(database=database)))
    store.close()


def run_at(store, node, hours, work, is_alive=True):
    """Lets a coordinator see whether a job for 03:00 is due."""
    now = MIDNIGHT + hours * HOUR
    if is_alive:
        nodes.announce(store, nodes.Node(node, node, 0.0, now))
    engine = SimpleNamespace(store=store, node=node, offload=asyncio.to_thread, report_store_error=lambda _: None)
    engine.clock = SimpleNamespace(now=lambda: now)
    return shared.run_if_due(engine, Job("nightly", 0.0, work, True, "0 3 * * *"))


def returning(outcome):
    async def work():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return work


def test_each_time_of_a_schedule_has_one_run_and_missed_ones_are_merged(store):
    def runs_at(hours):
        async def race():
            return await asyncio.gather(*(run_at(store, node, hours, returning(None)) for node in "abc"))

        return sum(outcome is not None for outcome, _ in asyncio.run(race()))

    assert [runs_at(hours) for hours in (1, 2.99, 3, 3.01, 26, 100, 101, 123)] == [0, 0, 1, 0, 0, 1, 0, 1]
    assert asyncio.run(run_at(store, "a", 124, returning(None))) == (None, MIDNIGHT + 147 * HOUR)


def test_a_run_is_left_to_its_coordinator_until_that_dies(store):
    async def scene():
        await run_at(store, "a", 1, returning(None))
        started = asyncio.Event()
        endless = asyncio.create_task(run_at(store, "a", 3, lambda: started.set() or asyncio.Future()))
        await started.wait()
        nodes.announce(store, nodes.Node("a", "a", 0.0, MIDNIGHT + 30 * HOUR))
        outcomes = [(await run_at(store, "b", hours, returning(Outcome("by b"))))[0] for hours in (30, 31, 32)]
        endless.cancel()
        return outcomes

    assert asyncio.run(scene()) == [None, Outcome("by b"), None]


def test_findings_and_failures_are_alerted_without_foreign_text(store):
    for day, outcome in enumerate([None, Outcome("clean"), Outcome("left 2", 2), KeyError("Alice"), Outcome("clean")]):
        asyncio.run(run_at(store, "a", 24 * day + 3, returning(outcome)))

    assert [one.alert.text for one in store.oldest_alerts(10)] == [
        "The job nightly needs a person: left 2",
        "The job nightly failed: KeyError",
    ]


def test_the_store_remembers_when_to_purge(database, store):
    def remembered(**settings):
        open_store(Settings(database=database, **settings)).close()
        return shared_settings.read(store).purge_cron

    assert [remembered(purge_cron="@daily"), remembered(), remembered(forget=("purge_cron",))] == ["@daily"] * 2 + [
        None
    ]


def test_the_command_and_the_console_show_each_job(shared_coordinator):
    def jobs():
        found = {job["name"]: job for job in shared_coordinator.client.request("GET", "/v1/jobs")["jobs"]}
        return all(found.get(name, {}).get("result") for name in ("purge", "due work")) and found

    purge = wait_until(jobs)["purge"]
    printed = CliRunner().invoke(main, ["jobs", "--url", shared_coordinator.url]).stdout
    page = requests.get(f"{shared_coordinator.url}/console/jobs", timeout=30).text

    assert (purge["runs_on"], purge["result"]) == ("one", "deleted 0") and purge["last_run_at"] < purge["next_run_at"]
    assert re.search(r"^due work +every 0.25 s +each +(ok|running) +\d{4}-.* took up \d+", printed, re.MULTILINE)
    assert "deleted 0" in page and "every 0.25 s" in page


def test_a_worker_does_what_is_due_and_exits(database, store, recorder):
    host, alerts = recorder.url.removeprefix("http://"), f"{recorder.url}/alerts"
    Driven("old").finish(store)
    now = store.now()
    due, failing = Driven("due", mode="saga", count=3, at=now, host=host), Driven("failing", at=now, host=f"{host}/no")
    store.save([due.write(node="dead"), failing.write(node=None)])
    recorder.script("/no/x/confirm", 503)
    recorder.script("/nobody/@holds", 404)
    missed = shared.SharedRun(now - 2 * 86400, "@daily", now - 86400)
    store.put_document(shared.SHARED_RUNS, "reconcile", missed, None)
    reconcile = ["--reconcile-cron", "@daily", "--reconcile-urls", f"{recorder.url}/nobody"]

    ended = run_tcc("worker", "--once", "--database", database, "--alert-url", alerts, *reconcile)

    assert ended.returncode == 1, ended.stderr
    assert ended.stdout.splitlines()[:2] == ["due work: took up 2", "purge: deleted 1"]
    assert {row.id: (row.state, row.owner) for row in store.rows(["old", "due", "failing"])} == {
        "due": ("committed", None),
        "failing": ("committing", ""),
    }
    [alert] = [call.json for call in recorder.calls("/alerts")]
    assert (alert["event"], alert["job"]) == ("job", "reconcile") and "does not answer" in alert["text"]
    assert nodes.live(store, store.now()) == []


def test_purge_and_reconcile_report_what_they_leave(database, store, recorder, tmp_path):
    store.save([Driven("old").write()])
    claims.quarantine(store, "old", 1000.0, store.now() + HOUR)
    stock = api.Guarded(recorder, tmp_path, "stock")
    stock.call("try", "forgotten")
    for question in ("@holds", "@rows"):
        recorder.script(f"/stock/{question}", stock.answer)
    store.put_document(shared.SHARED_RUNS, "reconcile", shared.SharedRun(0.0, "@daily", 0.0), None)

    def results():
        found = {name: run.outcome for name, _, run in store.list_documents(shared.SHARED_RUNS)}
        return found.get("purge") and found["reconcile"] and found

    with Coordinator(database, reconcile_cron="@daily", reconcile_urls=[f"{recorder.url}/stock"]) as coordinator:
        coordinator.list()
        found = wait_until(results)

    assert found["purge"] == Outcome("deleted 0; kept 1 that are past the retention and stuck", 1)
    assert found["reconcile"] == Outcome("read 1 rows, settled 0, and left 1", 1)


def test_an_app_runs_the_jobs_on_its_own_scheduler_and_gives_them_back(database, recorder):
    app = flask.Flask("shop")
    app.config["TCC_DATABASE"] = database
    names = {"app": app}
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/jobs.md").read_text(), re.DOTALL)
    exec(example, names)
    coordinator, scheduler, results = names["coordinator"], names["scheduler"], {}
    scheduler.add_listener(lambda event: results.update({event.job_id: event.retval}), EVENT_JOB_EXECUTED)

    def state():
        return next(job["state"] for job in coordinator.request("GET", "/v1/jobs")["jobs"] if job["name"] == "due work")

    with coordinator:
        result = wait_until(lambda: results.get("tcc.due work"))
        scheduler.pause_job("tcc.due work")
        assert state() == "paused" and result.startswith("took up")
        assert "tcc.heartbeat" not in [job.id for job in scheduler.get_jobs()]
        scheduler.shutdown()
        wait_until(lambda: state() == "ok")


def test_a_scheduler_that_is_never_started_stops_no_retry(database, store, recorder):
    with Coordinator(database) as coordinator:
        coordinator.add_jobs(BackgroundScheduler())
        store.save([Driven("due", at=store.now(), host=recorder.url.removeprefix("http://")).write(node=None)])

        wait_until(lambda: store.rows(["due"])[0].state == "committed")
