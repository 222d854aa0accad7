"""The console in Chromium, as it is deployed: on PostgreSQL or Redis, with two coordinators behind a TLS proxy."""

import re
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from coordinator.store.sql.store import SqlStore
from coordinator.web.console import sessions
from tcc import Refused
from tcc.events import outbox
from tests.support.browser import TOKEN, press, sign_in
from tests.support.certificates import certify
from tests.support.databases import PostgresServer
from tests.support.events import Service
from tests.support.incidents import Incidents
from tests.support.ports import free_port
from tests.support.processes import Process, wait_until
from tests.support.redis_servers import RedisCluster, RedisServer
from tests.support.requirements import need

pytestmark = pytest.mark.long

# It takes the coordinators in turn. Like nginx by default, it passes on neither the host nor the scheme.
NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path body; proxy_temp_path proxy; proxy_max_temp_file_size 0;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  upstream coordinators {{ server 127.0.0.1:{0}; server 127.0.0.1:{1}; }}
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.key;
    location / {{ proxy_pass http://coordinators; add_header Served-By $upstream_addr always; }}
  }}
}}
"""


@pytest.fixture
def site(request, start, start_coordinator, new_page, recorder, tmp_path):
    server = start(getattr(request, "param", PostgresServer)())
    database = server.new_database()
    coordinators, port = [start_coordinator(database=database, token=TOKEN) for _ in range(2)], free_port()
    certify(tmp_path, "server", certify(tmp_path, "ca"))
    (tmp_path / "nginx.conf").write_text(NGINX.format(*(one.port for one in coordinators), port=port))
    start(Process([need("nginx", "nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port=port))
    return SimpleNamespace(
        server=server,
        coordinators=coordinators,
        incidents=Incidents(coordinators[0], recorder),
        home=f"https://localhost:{port}/console/",
        page=new_page(ignore_https_errors=True),
    )


@pytest.mark.parametrize("site", [PostgresServer, RedisCluster], indirect=True)
def test_repairs_and_approvals_go_through_either_coordinator_and_outlive_one(site):
    page, incidents, served_by = site.page, site.incidents, set()
    page.on("response", lambda reply: served_by.add(reply.headers.get("served-by")))
    stuck, waiting = [incidents.stuck() for _ in range(20)], incidents.fulfilment(900, labels={"customer": "42"})
    sign_in(page, f"{site.home}transactions?stuck=true", TOKEN)
    assert all(cookie["secure"] and cookie["httpOnly"] for cookie in page.context.cookies())

    press(page, "Repair address")
    page.get_by_label("Right address").fill(incidents.right)
    press(page, "Preview")
    page.get_by_role("button", name="Repair 20 transactions").dblclick()
    expect(page.get_by_role("status")).to_have_text("Repaired and retried 20 transactions.")
    assert {incidents.ending(id)["state"] for id in stuck} == {"committed"}
    assert served_by >= {f"127.0.0.1:{one.port}" for one in site.coordinators}

    page.get_by_role("searchbox").fill("customer:42")
    page.keyboard.press("Enter")
    press(page, waiting)
    press(page, "Approve")
    page.locator("#preview").wait_for()
    site.coordinators[1].kill()
    press(page, "Approve 1 transaction")

    expect(page.get_by_role("heading", level=1)).to_have_text(f"{waiting} committed")
    assert page.url.startswith(site.home)


def test_a_session_that_expires_changes_nothing_and_leads_back(site):
    page, id = site.page, site.incidents.undecided()
    sign_in(page, f"{site.home}transactions/{id}", TOKEN)
    press(page, "Abort")
    page.locator("#preview").wait_for()
    watching = page.context.new_page()
    watching.goto(f"{site.home}waiting")

    with closing(SqlStore(site.coordinators[0].database)) as store:
        for session in store.list_documents(sessions._KIND):
            store.put_document(sessions._KIND, session.name, time.time() - 1, None)

    expect(watching.locator("#live")).to_have_text("Signed out: reload")
    press(page, "Abort 1 transaction")
    expect(page.get_by_role("alert")).to_contain_text("nothing was changed")
    assert site.incidents.get(id)["state"] == "running"

    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{id} running")
    expect(watching.locator("#live")).to_have_text("Live")


@pytest.mark.parametrize("site", [PostgresServer, RedisServer], indirect=True)
def test_an_outage_of_the_database_is_shown_and_the_page_recovers(site):
    page, id = site.page, site.incidents.pending()
    sign_in(page, f"{site.home}waiting", TOKEN)
    acting = page.context.new_page()
    acting.goto(f"{site.home}waiting")
    press(acting, "Approve")
    acting.locator("#preview").wait_for()

    site.server.stop()
    expect(page.locator("#live")).to_have_text("Out of date: reload")
    press(acting, "Approve 1 transaction")
    expect(acting.get_by_role("alert")).to_contain_text("database does not answer")

    site.server.start()
    expect(page.locator("#live")).to_have_text("Live")
    expect(page.get_by_role("link", name=id)).to_be_visible()
    # The browser sends the confirmation again. The other coordinator may be slower to reconnect.
    wait_until(lambda: acting.reload().status != 503)
    expect(acting.get_by_role("status")).to_have_text("Approved 1 transaction.")
    expect(page.get_by_text("Nothing waits for a person")).to_be_visible()


def test_choreography_through_relays_and_rabbitmq(page, start, start_coordinator, rabbitmq_server, tmp_path):
    broker = rabbitmq_server.new_url()
    coordinator = start_coordinator(token=TOKEN, broker=broker, saga_timeout=3)
    orders, stock = (start(Service(f"sqlite:///{tmp_path}/{name}.db", broker)) for name in ("orders", "stock"))
    ordering, stocking = orders.subscriber("orders"), stock.subscriber("stock")

    @stocking.action("order.created", refused="stock.refused")
    def reserve(session, event):
        if event.payload == "too many":
            raise Refused("sold out", "sold_out")
        if event.payload == "one":
            outbox.publish(session, "stock.reserved")

    @ordering.on("stock.*")
    def end(session, event):
        outbox.end_saga(session, "committed" if event.topic == "stock.reserved" else "aborted")

    for service, subscriber in ((orders, ordering), (stock, stocking)):
        subscriber.start()
        service.relay()
    sign_in(page, f"{coordinator.url}/console/sagas", TOKEN)
    endings = {"order-1": ("one", "committed"), "order-2": ("too many", "aborted"), "order-3": ("lost", "overdue")}
    for id, (payload, _) in endings.items():
        orders.publish("order.created", payload, saga=id)

    for id, (_, ending) in endings.items():
        expect(page.get_by_role("row").filter(has_text=id)).to_contain_text(ending)
    page.get_by_role("searchbox").fill("order-2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("order-2 aborted")
    expect(page.locator("tbody tr")).to_contain_text(["order.created", re.compile(r"stock\.refused\s+stock")])
    press(page, "Overview")
    press(page, "1 choreographed saga")
    expect(page.locator("tbody a")).to_have_text(["order-3"])
