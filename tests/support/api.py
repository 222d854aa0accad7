"""Plain HTTP to a coordinator, as curl would do it, and real participants behind a recorder."""

import requests
from sqlalchemy import create_engine

from tcc import exact_json
from tcc.protocol import new_id
from tests.support.ledger import Ledger
from tests.support.processes import wait_until
from tests.support.recorder import Answer

QUICK = {"interval": 0.02, "max_interval": 0.05}


def post(coordinator, path="", body=None, **options):
    data = body if isinstance(body, bytes) else exact_json.dumps(body or {})
    headers = {"Content-Type": "application/json"} | options.pop("headers", {})
    return requests.post(f"{coordinator.url}/v1/transactions{path}", data, headers=headers, timeout=90, **options)


def get(coordinator, id):
    reply = requests.get(f"{coordinator.url}/v1/transactions/{id}", timeout=90)
    return exact_json.loads(reply.content) if reply.status_code == 200 else None


def listed(coordinator, **query):
    return requests.get(f"{coordinator.url}/v1/transactions", query, timeout=90).json()["transactions"]


def tcc(recorder, *names, **fields):
    """A request with a new id and one branch at `/NAME` for each name."""
    return {"id": new_id(), "branches": [{"name": name, "url": f"{recorder.url}/{name}"} for name in names]} | fields


def ending(coordinator, id):
    """The transaction, once it has finished."""
    return wait_until(lambda: (found := get(coordinator, id)) and found["finished_at"] and found, f"the end of {id}")


def stuck(coordinator, id):
    return wait_until(lambda: (found := get(coordinator, id)) and found["stuck"] and found, f"{id} to be stuck")


class Guarded(Ledger):
    """A participant with a real barrier, served by the recorder at `/NAME`."""

    def __init__(self, recorder, directory, name):
        super().__init__(create_engine(f"sqlite:///{directory}/{name}.db", connect_args={"timeout": 60}), name)
        for operation in ("try", "confirm", "cancel"):
            recorder.script(f"/{name}/{operation}", self.answer)

    def answer(self, call, **options):
        status, headers, body = self.participant.handle(call.path.rpartition("/")[2], dict(call.headers), call.body)
        return Answer(status, body, dict(headers), **options)

    def assert_agrees(self, transaction):
        """What took effect is what the coordinator says happened."""
        allowed = [["try", "confirm"]] if transaction["state"] == "committed" else [[], ["try", "cancel"]]
        assert self.effects(transaction["id"]) in allowed, transaction
