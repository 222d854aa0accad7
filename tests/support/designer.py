"""The designer as its user works it, in a real browser."""

import json
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.machines import FAIL, SUCCEED, catch, choice, machine, trigger, update
from tests.support.processes import ROOT, CoordinatorProcess

TOKEN, READ_TOKEN = "writer-" * 5, "reader-" * 5
ORDER = ROOT / "docs" / "examples" / "machines" / "order.yaml"
WINDOW = {"width": 1400, "height": 900}


@pytest.fixture(scope="session")
def designer_server(tmp_path_factory):
    database = f"sqlite:///{tmp_path_factory.mktemp('designer')}/coordinator.db"
    with CoordinatorProcess(database, token=TOKEN, read_token=READ_TOKEN) as server:
        yield server


class Designer:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.faults = page.get_by_label("Faults")
        self.notices = page.locator("#notices")
        self.dialog = page.get_by_role("dialog")

    def open(self, name=None):
        self.page.goto(f"{self.server.url}/console/machines/{f'published/{quote(name)}' if name else 'new'}")
        return self.settle()

    def another_tab(self, name=None):
        return Designer(self.page.context.new_page(), self.server).open(name)

    def box(self, name):
        return self.page.locator(f'[data-state="{name}"]')

    def edge(self, source, field):
        return self.page.locator(f'[data-edge^="{source} → "][data-field="{field}"]')

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def control(self, label):
        return self.page.get_by_label(label, exact=True).locator("visible=true")

    def settle(self):
        expect(self.page.locator("#designer")).to_have_attribute("aria-busy", "false")
        return self

    def fill(self, label, text):
        self.control(label).fill(text)

    def panel(self, name):
        self.page.get_by_label("Panels").get_by_role("link", name=name).click()

    def add(self, kind, name, **fields):
        self.page.get_by_label("Add a state").get_by_role("button", name=kind, exact=True).click()
        self.page.keyboard.type(f"{name}\t")
        for label, text in fields.items():
            self.fill(label, text)

    def connect(self, source, port, target):
        self.button("Fit").click()
        self.box(source).locator(f"[data-port={port}]").drag_to(self.box(target))
        expect(self.page.locator(f'.{port}[data-edge="{source} → {target}"]').last).to_be_attached()

    def open_file(self, content, name="machine.json"):
        text = content if isinstance(content, bytes) else json.dumps(content).encode()
        with self.page.expect_response("**/validate"):
            self.page.locator("#file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text})
        self.settle()

    def export(self):
        self.settle()
        with self.page.expect_download() as download:
            self.button("Export").click()
        return download.value.path().read_text("utf-8")

    def states(self):
        return json.loads(self.export())["States"]

    def publish(self, version):
        self.button("Publish").click()
        self.confirm(version)

    def confirm(self, version):
        self.button(f"Publish version {version}").click()
        expect(self.page.get_by_role("status")).to_contain_text(f"as version {version}.")
        self.settle()


@pytest.fixture
def designer(new_page, designer_server):
    page = new_page(viewport=WINDOW)
    sign_in(page, f"{designer_server.url}/console/machines/new", TOKEN)
    return Designer(page, designer_server).settle()


def publish(server, name, states, url="http://127.0.0.1:9/shop"):
    server.client.request("PUT", f"/v1/machines/{name}", {"definition": machine(states), "services": {"shop": url}})


def published(server, name):
    return server.client.request("GET", f"/v1/machines/{name}")


def long_flow(steps):
    """Tasks with compensations and a Catch, and a Choice that may skip every fifth. 44 steps make 100 states."""
    states = {}
    for n in range(steps):
        after = f"Step{n + 1}" if n + 1 < steps else "Done"
        is_before_choice = n % 5 == 0 and n + 2 < steps
        states[f"Step{n}"] = update(f"step{n}", f"Check{n}" if is_before_choice else after, Catch=catch("Back"))
        if is_before_choice:
            states[f"Check{n}"] = choice(f"[skip] == {n}", f"Step{n + 2}", after)
    return states | {"Done": SUCCEED, "Back": trigger("No"), "No": FAIL}
