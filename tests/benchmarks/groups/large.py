"""Throughput, pages and lists with a million finished transactions stored.

The rows are two-branch TCC transactions spread over the last day, one in fifty aborted. wrk posts new ones from 64
callers to an empty store, to one with a tenth of the rows and to the full one. Ids begin with the time, as the clients
make them; wholly random ids are shown too. Then 500 stuck transactions are added, and one caller fetches the API's lists
and one page of each kind that the console links to. The first fetch of a page is among its samples.
"""

import html
import re
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import requests

from tests.benchmarks import nginx, systems, workloads
from tests.benchmarks.figures import Figure, WrongResult
from tests.support.processes import wait_until

STUCK = 500
MOST_PAGES = 60
# A filter that matches nothing is the hardest: it cannot stop at the first page.
FILTERS = ["", "state=aborted", "state=running", "stuck=true", "mode=saga", "participant=127.0.0.1:1", "until={noon}"]
LISTS = ["/v1/transactions"]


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
    def fetch(path):
        began = time.perf_counter()
        response = session.get(url + path, timeout=120, allow_redirects=False)
        if response.status_code != 200:
            raise WrongResult(f"{path} answered {response.status_code}")
        return (time.perf_counter() - began) * 1000, response.text

    health = Figure("/healthz", "ms", [fetch("/healthz")[0] for _ in range(21)])
    yield health
    limit = round(max(20 * health.median, 200))
    noon = f"{datetime.now(UTC) - timedelta(hours=12):%Y-%m-%dT%H:%M:%SZ}"
    lists = [f"{path}?{query}".rstrip("?").format(noon=noon) for path in LISTS for query in FILTERS]
    paths = {page_kind(path): path for path in [*lists, "/metrics", "/console/"]}
    waiting = list(paths.items())
    for kind, path in waiting:
        first, text = fetch(path)
        yield Figure(kind, "ms", [first, *(fetch(path)[0] for _ in range(rounds - 1))], at_most=limit)
        for link in map(html.unescape, re.findall(r'<a\b[^>]*\bhref="(/console/[^"#]*)', text)):
            if page_kind(link) not in paths:
                paths[page_kind(link)] = link
                waiting.append((page_kind(link), link))
        if len(waiting) > MOST_PAGES:
            raise WrongResult(f"the console links to more than {MOST_PAGES} kinds of page")


def page_kind(path):
    """The path with ids, times and other values that vary blanked out."""
    address = urlsplit(path)
    query = [f"{name}={value if value.isalpha() else '…'}" for name, value in sorted(parse_qsl(address.query))]
    return f"{re.sub('[0-9a-f]{32}', '…', address.path)}?{'&'.join(query)}".rstrip("?")
