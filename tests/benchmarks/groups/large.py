"""Throughput, pages and lists with a million finished transactions stored.

The rows are two-branch TCC transactions spread over the last day, one in fifty aborted. wrk posts new ones from 64
callers to an empty store, to one with a tenth of the rows and to the full one. Ids begin with the time, as the clients
make them; wholly random ids are shown too. Then 500 stuck transactions are added. One caller fetches a page of each
kind that the console links to, and searches the console and the API. No page is fetched before it is timed.
"""

import html
import re
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import requests

from tests.benchmarks import nginx, systems, workloads
from tests.benchmarks.figures import Figure, WrongResult
from tests.support.processes import wait_until

STUCK = 500
MOST_PAGES = 100

_WORD = re.compile(r"\w{1,12}")


def run(bench):
    participants, rows = bench.participants(), bench.options.rows
    workload = workloads.tcc(participants.urls)
    empty, tenth, full = (_serve_filled(bench, count, participants) for count in (0, rows // 10, rows))
    on_empty, on_tenth, on_full, with_random_ids = rates = bench.rates(
        empty.under_wrk("Empty store", workload, participants),
        tenth.under_wrk(f"{rows // 10:,} rows", workload, participants),
        full.under_wrk(f"{rows:,} rows", workload, participants),
        full.under_wrk(f"{rows:,} rows, random ids", workload, participants, random_ids=True),
    )
    yield from rates
    yield from (on_full.over(on_empty, at_least=0.85), on_full.over(on_tenth, at_least=0.85))
    yield with_random_ids.over(on_empty)

    mistyped = bench.participants(nginx.AT_ONCE, nginx.NOT_FOUND)
    full.store.fill(STUCK, "stuck", mistyped)
    wait_until(lambda: mistyped.calls() >= STUCK, "the stuck transactions to be retried")
    with requests.Session() as session:
        yield from _pages(session, full.url, bench.options.rounds)


def _serve_filled(bench, count, participants):
    store = systems.Store(bench.chosen_database())
    store.fill(count - count // 50, "committed", participants)
    store.fill(count // 50, "aborted", participants)
    return systems.serve(bench, store.url)


def _pages(session, url, rounds):
    def time_page(path, times, name=None):
        samples = []
        for _ in range(times):
            began = time.perf_counter()
            response = session.get(url + path, timeout=120, allow_redirects=False)
            samples.append((time.perf_counter() - began) * 1000)
            if response.status_code != 200:
                raise WrongResult(f"{path} answered {response.status_code}")
        return Figure(name or path, "ms", samples), response.text

    health, _ = time_page("/healthz", 21)
    yield health
    limit = round(max(20 * health.median, 200))
    linked = ["/console/"]
    kinds = set(linked)
    for path in linked:
        figure, text = time_page(path, rounds, _kind(path))
        yield replace(figure, at_most=limit)
        for link in map(html.unescape, re.findall(r'<a\b[^>]*\bhref="(/console/[^"#]*)', text)):
            if _kind(link) not in kinds:
                kinds.add(_kind(link))
                linked.append(link)
        if len(linked) > MOST_PAGES:
            raise WrongResult(f"the console links to more than {MOST_PAGES} kinds of page")
    for path in _searches():
        yield replace(time_page(path, rounds)[0], at_most=limit)


def _searches():
    """A filter that matches nothing is the hardest: it cannot stop at the first page."""
    earlier = f"{datetime.now(UTC) - timedelta(hours=12):%Y-%m-%dT%H:%M:%SZ}"
    filters = ["mode=saga", "stuck=false", "participant=127.0.0.1:1&state=committed", f"until={earlier}"]
    api = [f"/v1/transactions?{query}" for query in ("limit=100", "state=aborted", "stuck=true", *filters)]
    console = [f"/console/transactions?{query}" for query in ("id=0", "id=absent", *filters)]
    return [*api, *console, "/v1/participants", "/metrics"]


def _kind(path):
    """The path without what varies. Filters combine without end, so the more there are the less is kept of them."""
    address = urlsplit(path)
    query = dict(sorted(parse_qsl(address.query)))
    if len(query) == 1:
        shown = "".join(f"{name}={value if _WORD.fullmatch(value) else '…'}" for name, value in query.items())
    else:
        shown = "&".join(query) if len(query) <= 2 else "…"
    return f"{re.sub('[0-9a-f]{32}', '…', address.path)}?{shown}".rstrip("?")
