"""Transactions in the states that operators meet, on a coordinator with or without a token."""

from tcc import Client, exact_json
from tcc.protocol import new_id
from tests.support.processes import wait_until
from tests.support.recorder import Answer

SLOWLY = {"interval": 600, "max_interval": 600}  # So that only an operator's retry sends a call again.


class Incidents:
    """Everything goes to one recorder, so `host` tells these transactions from those of other tests."""

    def __init__(self, coordinator, recorder, token=None):
        self.coordinator = coordinator
        self.client = Client(coordinator.url, token) if token else coordinator.client
        self.recorder = recorder
        self.host = recorder.url.removeprefix("http://")
        self.wrong, self.right = f"{recorder.url}/card/confrim", f"{recorder.url}/card/confirm"
        recorder.script("/card/confrim", 404)

    def post(self, path, **body):
        return self.client.request("POST", path, exact_json.dumps(body))

    def get(self, id):
        return self.client.request("GET", f"/v1/transactions/{id}")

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
        id = self.submit(self.branch("stock"), self.branch("card", **{"confirm": self.wrong} | card), id=id)
        # The caller is answered as soon as `card` is stuck. The confirm of `stock` may still change the record.
        wait_until(lambda: self.get(id)["branches"][0]["state"] == "confirmed")
        return id

    def undecided(self, id=None):
        return self.submit(self.branch("seat"), id=id, open=True, timeout=600)

    def committed_saga(self, id=None):
        return self.submit(self.branch("flight"), self.branch("hotel"), id=id, mode="saga")

    def pending(self, id=None, **fields):
        """A saga whose step `review` has answered 202."""
        self.recorder.script("/review/action", Answer(202, headers={"Retry-After": "600"}))
        id = self.submit(*map(self.branch, ("charge", "review", "ship")), id=id, mode="saga", wait=0, **fields)
        wait_until(lambda: self.get(id)["branches"][1].get("last_error"))
        return id

    def pivot_in_doubt(self, id=None):
        """A saga whose foreign pivot `payout` has answered 500, and is not sent again."""
        self.recorder.script("/payouts", 500)
        payout = {"name": "payout", "action": {"url": f"{self.recorder.url}/payouts"}, "compensate": None}
        return self.submit(self.branch("debit"), payout | {"pivot": True}, id=id, mode="saga")

    def fulfilment(self, amount, id=None, **fields):
        """A saga that waits for the signal `approved` if the amount is above 500, and then ships two parcels."""
        approval = {"name": "approval", "signal": "approved", "when": "input.amount > `500`", "timeout": 86400}
        ship = self.branch(
            "ship", for_each="input.parcels", inputs={"parcel": "item", "approval": "approval || 'none'"}
        )
        input = {"amount": amount, "parcels": ["p1", "p2"]}
        id = self.submit(self.branch("charge"), approval, ship, id=id, mode="saga", input=input, wait=0, **fields)
        wait_until(lambda: self.get(id)["branches"][1]["state"] != "waiting")
        return id
