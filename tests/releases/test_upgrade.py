"""Today's code opens what each release stored, and finishes the work that it left in every mode."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine

from coordinator.service import versions
from coordinator.store.sql.schema import VERSION_TABLE
from coordinator.store.sql.store import SqlStore
from coordinator.store.sql.tables import metadata
from tcc import Undone
from tests.releases import work
from tests.support.databases import DATABASES, new_database
from tests.support.ports import free_port
from tests.support.processes import ROOT, CoordinatorProcess, Process, run_tcc, wait_until

RELEASES = ["b81d422"]  # Add the commit of each release.

HERE = Path(__file__).parent
CONFIRMED = ["try 1", "confirm 1"]
# Each piece of work has the bank's entries first, and then the partner's.
BOOKS = {
    "confirming": ["try 19.90", "confirm 19.90"],
    "cancelling": ["try 1", "cancel 1"],
    "unheard": CONFIRMED,
    "open": [*CONFIRMED, "hold", "capture"],
    "nested": [*CONFIRMED, "try 2", "confirm 2"],
    "foreign": ["hold", "capture"],
    "mistyped": CONFIRMED,
    "notifying": [*CONFIRMED, "notified committed"],
    "in-doubt": ["action 1", "action 2", "action 3"],
    "past-pivot": ["action 1", "action 2", "action 3"],
    "compensating": ["action 1", "compensate 1"],
    "large": [*(f"action {number} with 70000 letters" for number in range(8)), "action 8"],
    "holds-lock": ["action 1"],
    "awaits-lock": ["action 1"],
    "undoing": ["action 1", "action 2", "compensate 2", "compensate 1"],
    "undone-later": ["action 1", "compensate 1"],
    "machine": ["action 9.50", "action 8.50"],
    "new-machine": ["action 5", "action 4"],
    "functions": ["debit 2.20", "credit 2.20"],
    "functions-refused": ["debit 2.20", "refund 2.20"],
    "queue": ["action 1"],
    "submitted": ["action 1"],
    "dtm-tcc": ["confirm"],
    "dtm-saga": ["debit", "credit"],
    "dtm-message": ["check", "deliver"],
    "choreography": ["reserve 5", "release 5"],
    "redelivered": ["invoice.plain", "invoice.plain"],  # The second is a later event with the same key.
    "parked": ["invoice.parked", "invoice.plain"],
    "retrying": ["invoice.failing"],
    "in-broker": ["invoice.plain"],
    "in-outbox": ["invoice.plain"],
}


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the release's packages."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", f"--output={folder}/code.tar", request.param, "tcc", "coordinator"]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"this checkout lacks the commit {request.param}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-xf", "code.tar"], cwd=folder, check=True)
    return folder


class Site:
    """One installation: its databases and addresses stay, and its code is replaced."""

    def __init__(self, request, kind, folder):
        self.port, services_port = free_port(), free_port()
        self.services_url = f"http://127.0.0.1:{services_port}"
        self.env = {
            "SERVICES_PORT": services_port,
            "TCC_URL": f"http://127.0.0.1:{self.port}",
            "TCC_SECRET": "a secret that both versions share",
            "TCC_BROKER": f"sqlite:///{folder}/broker.db",
        }
        for name in ("STORE", "BANK", "PARTNER"):
            (folder / name).mkdir()
            self.env[name] = new_database(request, kind, folder / name)

    def coordinator(self, code):
        env = self.env | {"PYTHONPATH": code}
        coordinator = CoordinatorProcess(self.env["STORE"], port=self.port, env=env, saga_timeout=600)
        coordinator.cwd = code
        return coordinator

    def program(self, code, name, **env):
        return Process([sys.executable, HERE / name], env=self.env | {"PYTHONPATH": code, **env})

    def events(self, *arguments):
        result = run_tcc("events", *arguments, "--database", self.env["BANK"])
        assert result.returncode == 0, result.stderr
        return result.stdout

    def entries(self, name):
        with create_engine(self.env[name], poolclass=NullPool).connect() as connection:
            return connection.exec_driver_sql("SELECT work, entry FROM books ORDER BY number").all()

    def books(self):
        books = defaultdict(list)
        for id, entry in self.entries("BANK") + self.entries("PARTNER"):
            books[id].append(entry)
        return books


@pytest.mark.parametrize("kind", DATABASES)
def test_work_that_a_release_left_is_finished(request, release, kind, tmp_path, start):
    site = Site(request, kind, tmp_path)
    with site.coordinator(release), site.program(release, "leave_work.py", OUTAGE=1) as old:
        old.wait_for_output("work is left")
    left = site.books()
    assert [id for id in BOOKS if left[id] == BOOKS[id]] == []

    kept = {one["topic"]: one["parked"] for one in json.loads(site.events("list", "--json"))["messages"]}
    assert kept == {"invoice.parked": True, "invoice.failing": False, "tcc.submit": True}
    site.events("discard", "undone-later")
    site.events("replay", "--all")
    with closing(SqlStore(site.env["STORE"])) as store:  # A deploy must be told that the old runs need their code.
        store.prepare(allow_lost_commits=True)
        assert {(one.name, one.version) for one in versions.in_use(store).versions} == {("pay", 1), ("transfer", 1)}
    start(site.program(ROOT, "services.py")).wait_for_output("serving")
    client = start(site.coordinator(ROOT)).client
    with create_engine(site.env["STORE"], poolclass=NullPool).connect() as connection:
        migrated = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(migrated, metadata) == []
    client.commit("open")
    client.retry("mistyped", "a", confirm=f"{site.services_url}/bank/confirm")
    client.undo("undone-later")
    client.machine("pay", {"amount": 5, "items": 2}, id="new-machine")

    wait_for_the_end(site, client)
    check_repeats(site, client)

    assert site.books() == BOOKS
    assert [id for id, _ in site.entries("BANK") if id.endswith("-lock")] == ["holds-lock", "awaits-lock"]
    aborted = {one.id for one in client.list() if one.state != "committed" or one.stuck}
    assert aborted == {"cancelling", "compensating", "functions-refused"}


def wait_for_the_end(site, client):
    def unfinished():
        books, saga = site.books(), client.request("GET", "/v1/sagas/choreography")
        return (
            {id: books[id] for id in BOOKS if len(books[id]) < len(BOOKS[id])}
            | {one.id: client.get(one.id).branches for one in client.list() if not one.finished}
            | ({} if saga["state"] == "aborted" else {"choreography": saga})
        )

    with suppress(AssertionError):
        wait_until(lambda: not unfinished())
    assert unfinished() == {}


def check_repeats(site, client):
    """A caller that repeats an old request joins the old run."""
    for id, arguments in work.transactions(site.services_url).items():
        if id.startswith("undo"):
            with pytest.raises(Undone):
                client.submit(**arguments)
        else:
            assert client.submit(**arguments).finished
