"""Transactions in the states that operators meet, on a coordinator with or without a token."""

from tcc import exact_json
from tcc.protocol import new_id
from tests.support.processes import wait_until

SLOWLY = {"interval": 600, "max_interval": 600}  # So that only an operator's retry sends a call again.


class Incidents:
    """Everything goes to one recorder, so `host` tells these transactions from those of other tests."""

    def __init__(self, coordinator, recorder):
        self.coordinator = coordinator
        self.recorder = recorder
        self.host = recorder.url.removeprefix("http://")
        self.wrong, self.right = f"{recorder.url}/card/confrim", f"{recorder.url}/card/confirm"
        recorder.script("/card/confrim", 404)

    def post(self, path, **body):
        return self.coordinator.client.request("POST", path, exact_json.dumps(body))

    def get(self, id):
        return self.coordinator.client.request("GET", f"/v1/transactions/{id}")

    def ending(self, id):
        return wait_until(lambda: (found := self.get(id))["finished_at"] and found, f"the end of {id}")

    def branch(self, name, **fields):
        return {"name": name, "url": f"{self.recorder.url}/{name}"} | fields

    def submit(self, *branches, id=None, **fields):
        id = id or new_id()
        self.post("/v1/transactions", id=id, branches=branches, **{"wait": 60, "retry": SLOWLY} | fields)
        return id

    def stuck(self, id=None, **card):
        """Committing, with a mistyped confirm URL."""
        return self.submit(self.branch("stock"), self.branch("card", **{"confirm": self.wrong} | card), id=id)

    def undecided(self, id=None):
        return self.submit(self.branch("seat"), id=id, open=True, timeout=600)

    def committed_saga(self, id=None):
        return self.submit(self.branch("flight"), self.branch("hotel"), id=id, mode="saga")
