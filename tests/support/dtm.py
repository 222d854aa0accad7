"""DTM's requests as its clients send them, and a recorder's calls as its participants read them."""

from urllib.parse import parse_qsl

import requests

from tcc.protocol import new_id
from tests.support.processes import wait_until


class Dtm:
    def __init__(self, url, recorder):
        self.base = f"{url}/api/dtmsvr"
        self.recorder = recorder

    def post(self, operation, body, **more):
        return requests.post(f"{self.base}/{operation}", json=body | more, timeout=60)

    def get(self, operation, **query):
        return requests.get(f"{self.base}/{operation}", query, timeout=60)

    def saga(self, *names, **fields):
        steps = [self.urls(name, "action", "compensate") for name in names]
        return {"gid": new_id(), "trans_type": "saga", "steps": steps, "payloads": ["{}"] * len(names)} | fields

    def message(self, *names, **fields):
        steps = [self.urls(name, "action") for name in names]
        return self.saga(*names, trans_type="msg", steps=steps, query_prepared=f"{self.recorder.url}/check") | fields

    def tcc(self, *names, **fields):
        """Prepares a transaction, registers a branch for each name, and returns the body that submits it."""
        body = {"gid": new_id(), "trans_type": "tcc"} | fields
        assert self.post("prepare", body).status_code == 200
        for number, name in enumerate(names, 1):
            assert self.register(body, f"{number:02}", name).status_code == 200
        return body

    def register(self, body, branch_id, name, **fields):
        branch = {"gid": body["gid"], "trans_type": "tcc", "branch_id": branch_id, "data": "{}"}
        return self.post("registerBranch", branch | self.urls(name, "confirm", "cancel") | fields)

    def urls(self, name, *operations):
        return {operation: f"{self.recorder.url}/{name}/{operation}" for operation in operations}

    def status(self, gid):
        found = self.get("query", gid=gid).json()["transaction"]
        return found and found["status"]

    def ending(self, gid):
        return wait_until(lambda: (status := self.status(gid)) in ("succeed", "failed") and status, f"the end of {gid}")


def parameters(call):
    return dict(parse_qsl(call.query))
