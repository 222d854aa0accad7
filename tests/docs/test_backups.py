"""The manual's commands for backup and restore, followed literally on each database."""

import re
import subprocess

import pytest
from sqlalchemy import make_url

from tcc import Branch
from tests.support import api
from tests.support.databases import new_database
from tests.support.processes import ROOT
from tests.support.requirements import need

SECTIONS = {"sqlite": "SQLite", "postgresql": "PostgreSQL", "mariadb": "MySQL and MariaDB"}


def commands(kind, url):
    """Returns the scripts that back up and restore, aimed at the test's own server."""
    section = (ROOT / "docs/backups.md").read_text().split(f"## {SECTIONS[kind]}\n")[1].split("\n## ")[0]
    for manual, ours in {
        "tcc@db:5432": f"{url.username}@127.0.0.1:{url.port}",
        "--host=db --port=3306 --user=tcc": f"--no-defaults --host=127.0.0.1 --port={url.port} --user={url.username}",
    }.items():
        section = section.replace(manual, ours)
    section = re.sub(r"(?<=[/ ])tcc(?=\n| >)", url.database, section)
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


@pytest.mark.parametrize("kind", ["sqlite", *(pytest.param(kind, marks=pytest.mark.long) for kind in [*SECTIONS][1:])])
def test_a_restored_store_has_its_data_and_learns_what_happened_since(
    kind, request, tmp_path, start_coordinator, recorder
):
    if kind == "sqlite":
        need("sqlite3", "sqlite3")
    url = make_url(f"sqlite:///{tmp_path}/tcc.db" if kind == "sqlite" else new_database(request, kind, tmp_path))
    back_up, restore = commands(kind, url)
    stock, settings = api.Guarded(recorder, tmp_path, "stock"), {"encryption_key": "a key of sixteen or more"}
    recorder.script("/stock/@rows", stock.answer)
    payload = {"text": "é\\'" * 2000}
    branches = [Branch("stock", f"{recorder.url}/stock", payload)]
    coordinator = start_coordinator(database=str(url), **settings)
    coordinator.client.run(branches, id="before", labels={"customer": "42"})
    coordinator.client.submit(branches, id="across", open=True, timeout=600)
    api.wait_until(lambda: coordinator.client.get("across").branches["stock"].state == "tried")

    subprocess.run(["sh", "-ec", back_up], cwd=tmp_path, check=True)
    coordinator.client.commit("across")
    coordinator.client.run(branches, id="after")
    coordinator.kill()
    subprocess.run(["sh", "-ec", restore], cwd=tmp_path, check=True)
    restored = start_coordinator(database=str(url if kind == "sqlite" else url.set(database="restored")), **settings)

    assert [one.id for one in restored.client.list(labels={"customer": "42"})] == ["before"]
    assert api.get(restored, "before")["branches"][0]["payload"] == payload
    assert api.get(restored, "after") is None
    assert restored.client.commit("across").committed and api.ending(restored, "across")
    assert stock.effects("across") == ["try", "confirm"]
