"""The manual's steps for changing each secret, while callers keep both coordinators busy."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import ge

import pytest
from sqlalchemy import create_engine

from tcc import Branch, Client
from tcc.events import QueueServer
from tests.support.ledger import Ledger
from tests.support.processes import wait_until
from tests.support.recorder import Answer
from tests.support.teams import ROOT_TOKEN, Holder

pytestmark = pytest.mark.long

MOST_TRANSACTIONS = 3000  # For each caller.
OLD_KEY, NEW_KEY = "0" * 64, "1" * 64


class Service:
    """A participant over HTTP, or on a queue, that can be restarted with other secrets."""

    def __init__(self, name, directory, secret, recorder=None, broker=None):
        self.name, self.rejected, self._broker = name, 0, broker
        self._engine = create_engine(f"sqlite:///{directory}/{name}.db", connect_args={"timeout": 60})
        self._serving = contextlib.ExitStack()
        self.url = f"{recorder.url}/{name}" if recorder else f"queue:{name}"
        self.restart(secret)
        for operation in ("try", "confirm", "cancel") if recorder else ():
            recorder.script(f"/{name}/{operation}", self._answer)

    def restart(self, secret):
        self.close()
        self.ledger = Ledger(self._engine, self.name, secret=secret)
        if self._broker:
            self._serving.enter_context(QueueServer(self.ledger.participant, broker=self._broker))

    def close(self):
        self._serving.close()

    def _answer(self, call):
        status, headers, body = self.ledger.participant.handle(call.path.split("/")[2], dict(call.headers), call.body)
        self.rejected += status == 401
        return Answer(status, body, dict(headers))


class Traffic:
    """One caller for each coordinator. At its end, every transaction has committed, with each effect once."""

    def __init__(self, coordinators, services, token):
        self.token, self.ids, self._services = token, [], services
        self._coordinators, self._done = coordinators, threading.Event()
        self._counts = [0] * len(coordinators)

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._coordinators))
        self._callers = [self._pool.submit(self._call, number) for number in range(len(self._coordinators))]
        return self.go_on()

    def go_on(self):
        """Waits until each caller has run whole transactions since now."""
        wanted = [count + 3 for count in self._counts]
        wait_until(lambda: all(map(ge, self._counts, wanted)) or any(one.done() for one in self._callers), timeout=20)
        return self

    def __exit__(self, error, *_):
        with self._pool, contextlib.ExitStack() as stopping:
            stopping.callback(self._done.set)
            if error:
                print(*(coordinator.output for coordinator in self._coordinators))
                return
            self.go_on()
        assert [caller.result() for caller in self._callers] == ["stopped"] * len(self._callers)
        for service in self._services:
            assert {tuple(service.ledger.effects(id)) for id in self.ids} == {("try", "confirm")}
            assert service.rejected == 0
        assert not any("signature is missing or wrong" in one.output for one in self._coordinators)

    def _call(self, number):
        branches = [Branch(service.name, service.url, {"card": "4111-1111"}) for service in self._services]
        while self._counts[number] < MOST_TRANSACTIONS:
            if self._done.wait(0.02):
                return "stopped"
            with Client(self._coordinators[number].url, self.token, retry_for=15) as client:
                ended = client.wait(client.submit(branches).id, 15)
            assert ended.state == "committed", ended.raw
            self.ids.append(ended.id)
            self._counts[number] += 1
        return "ran out"


def test_a_named_token_and_a_participants_own_secret(start_coordinator, start, recorder, tmp_path):
    stock, file = Service("stock", tmp_path, "old", recorder), tmp_path / "participants.toml"
    file.write_text(f'["{stock.url}"]\nsecret = "old"')
    coordinators = [start_coordinator(token=ROOT_TOKEN, participants=file) for _ in "12"]
    old = start(Holder(coordinators[0], "caller", team="shop"))

    with Traffic(coordinators, [stock], old.token) as traffic:
        traffic.token = start(Holder(coordinators[0], "caller", team="shop")).token
        traffic.go_on()
        coordinators[1].client.request("DELETE", f"/v1/tokens/{old.name}")

        stock.restart(["new", "old"])
        file.write_text(f'["{stock.url}"]\nsecret = "new"')
        for coordinator in coordinators:
            coordinator.wait_for_output("settings were read again")
        traffic.go_on()
        stock.restart("new")

    assert old.ask("GET", "/v1/transactions").status_code == 401


def test_the_token_the_secrets_and_the_encryption_key(start_coordinator, start, database_url, recorder, tmp_path):
    broker, file = f"sqlite:///{tmp_path}/broker.db", tmp_path / "participants.toml"
    shared = [Service("stock", tmp_path, "old", recorder), Service("wallet", tmp_path, "old", broker=broker)]
    own = Service("mail", tmp_path, "own-old", broker=broker)
    for service in (*shared, own):
        start(contextlib.closing(service))
    file.write_text('["queue:mail"]\nsecret = "own-old"')
    settings = {"token": "old-token", "secret": "old", "encryption_key": OLD_KEY, "participants": file}
    coordinators = [start_coordinator(database=database_url, broker=broker, **settings) for _ in "12"]

    def restart_in_turn(own_secrets, **changes):
        file.write_text(f'["queue:mail"]\n{own_secrets}')
        for coordinator in coordinators:
            coordinator.env |= {f"TCC_{name.upper()}": value for name, value in changes.items()}
            assert coordinator.stop() == 0
            coordinator.start()
            traffic.go_on()

    with Traffic(coordinators, [*shared, own], "old-token") as traffic:
        for service in shared:
            service.restart(["new", "old"])
        own.restart(["own-new", "own-old"])
        both_keys, adding = f"{NEW_KEY},{OLD_KEY}", 'secret = "own-old"\nsecond_secret = "own-new"'
        restart_in_turn(adding, second_token="new-token", second_secret="new", encryption_key=both_keys)

        traffic.token = "new-token"
        traffic.go_on()
        swapped = 'secret = "own-new"\nsecond_secret = "own-old"'
        restart_in_turn(swapped, token="new-token", second_token=None, secret="new", second_secret="old")

        admin = start(Holder(coordinators[0], token="new-token"))
        wait_until(lambda: "everything is encrypted with the latest key" in admin.ask("GET", "/v1/jobs").text)
        restart_in_turn('secret = "own-new"', second_secret=None, encryption_key=NEW_KEY)
        for service in shared:
            service.restart("new")
        own.restart("own-new")

    assert {admin.client.get(id).raw["branches"][0]["payload"]["card"] for id in traffic.ids} == {"4111-1111"}
    assert start(Holder(coordinators[0], token="old-token")).ask("GET", "/v1/transactions").status_code == 401
