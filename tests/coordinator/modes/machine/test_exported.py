"""A definition's file may carry its service addresses, as the designer's export does."""

import json

import pytest
from click.testing import CliRunner

from coordinator.cli.machines import machines
from coordinator.modes.machine.loading import load, take_services
from tests.support.machines import machine, task

STATES = {"A": task("a", "B"), "B": task("b", ServiceName="bank")}


def test_command_line_overrides_the_files_addresses_and_the_definition_keeps_none(shared_coordinator, tmp_path):
    path = tmp_path / "carried.json"
    path.write_text(
        json.dumps(machine(STATES, Services={"shop": "http://127.0.0.1:9/a", "bank": "http://127.0.0.1:9/b"}))
    )
    arguments = ["publish", str(path), "--url", shared_coordinator.url, "-s", "bank=http://127.0.0.1:9/c"]
    assert CliRunner().invoke(machines, arguments).output == "published carried version 1\n"
    found = shared_coordinator.client.request("GET", "/v1/machines/carried")
    assert found["services"] == {"shop": "http://127.0.0.1:9/a", "bank": "http://127.0.0.1:9/c"}
    assert found["definition"] == machine(STATES)


@pytest.mark.parametrize(
    ("services", "field"),
    [(["shop"], "Services"), ({"shop": 1}, "Services"), ({"shop": "nowhere", "bank": "nowhere"}, "services.shop")],
)
def test_bad_addresses_in_the_file_are_faults(shared_coordinator, services, field):
    body = {"definition": machine(STATES, Services=services)}
    assert shared_coordinator.client.request("POST", "/v1/machines/validate", body)["faults"][0]["field"] == field


def test_older_export_of_seatas_designer_keeps_them():
    assert take_services(load({"nodes": [], "Services": {"shop": "http://shop"}})) == {"shop": "http://shop"}
