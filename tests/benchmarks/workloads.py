"""What callers send. Payloads are drawn afresh in every run, and each request gets an id of its own."""

import json
import random
import string
from dataclasses import dataclass
from itertools import cycle

ID = "@ID@"  # Stands for the transaction's id in a body.
BRANCH_NAMES = ("stock", "card")
VARIANTS = 16
_LINE_BYTES = 50


@dataclass(frozen=True)
class Workload:
    """Requests, and how each has to end."""

    bodies: list[bytes]
    calls: int  # The fewest that participants must receive for one transaction.
    state: str = "committed"
    status: int = 200
    marker: str = '"state":"committed"'  # Text that a right reply holds.
    path: str = "/v1/transactions"
    token: str | None = None


def encode(document):
    return json.dumps(document, separators=(",", ":")).encode()


def payload(size=100):
    """An order of `size` bytes as JSON. It grows by lines, since one long string would be cheaper to parse."""
    order = {"customer": _word(8), "lines": [_line() for _ in range(max(1, size // _LINE_BYTES - 1))], "note": ""}
    return order | {"note": _word(size - len(encode(order)))}


def branches(urls, count=2, size=100):
    names = BRANCH_NAMES if count == 2 else [f"part-{number}" for number in range(count)]
    return [{"name": name, "url": url, "payload": payload(size)} for name, url in zip(names, cycle(urls))]


def tcc(urls, count=2, size=100):
    return Workload(_bodies(lambda: {"id": ID, "wait": 60, "branches": branches(urls, count, size)}), 2 * count)


def aborted_tcc(urls):
    """One of `urls` refuses. The other's try may be overtaken by its cancel, so three calls are the fewest."""
    return Workload(tcc(urls).bodies, 3, "aborted", 409, '"state":"aborted"')


def saga(urls, count=2):
    return Workload(_bodies(lambda: {"id": ID, "wait": 60, "mode": "saga", "branches": branches(urls, count)}), count)


def locking_saga(urls, names=1):
    """Each saga needs one lock, of this many."""
    request = {"id": ID, "wait": 60, "mode": "saga", "branches": branches(urls)}
    return Workload([encode(request | {"locks": [f"account-{number}"]}) for number in range(names)], 2)


def machine(name, make_input, calls):
    request = {"id": ID, "wait": 60, "mode": "machine", "machine": name}
    return Workload(_bodies(lambda: request | {"input": make_input()}), calls)


def dtm_saga(urls):
    steps = [{"action": f"{url}/action", "compensate": f"{url}/compensate"} for url in urls]
    request = {"gid": ID, "trans_type": "saga", "wait_result": True, "steps": steps}
    bodies = _bodies(lambda: request | {"payloads": [encode(payload()).decode() for _ in steps]})
    return Workload(bodies, len(steps), marker="SUCCESS", path="/api/dtmsvr/submit")


def _bodies(make):
    return [encode(make()) for _ in range(VARIANTS)]


def _line():
    return {"sku": _word(12), "count": random.randint(1, 9), "price": random.randint(1000, 99999) / 100}


def _word(length):
    return "".join(random.choices(string.ascii_lowercase, k=length))
