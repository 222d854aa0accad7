"""One run in which the store goes back to an earlier copy, with its coordinators stopped or still running.

Calls that are on their way still arrive if the coordinators run on. If those are stopped, the calls are cut off:
the next coordinators cannot tell the restore from a restart, and do not wait.
"""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass

from coordinator.settings import Settings
from coordinator.testing.cluster import Cluster
from coordinator.testing.network import CallFailed, Passage, carry
from coordinator.testing.node import StoreDelays
from coordinator.testing.store import Commit, SimulatedStore
from coordinator.transports import wire
from tcc import exact_json
from tests.simulation.banks import Banks
from tests.simulation.restore_audit import audit
from tests.simulation.weather import Weather
from tests.support.machines import machine, trigger, update

BANKS = ("north", "south", "west")
URLS = [f"http://{name}/bank" for name in BANKS]
KINDS = ("tcc", "tcc", "tcc", "open", "chain", "chain", "graph", "pivot", "sleep", "machine")
BUSY_SECONDS = 6
CALM_SECONDS = 60
_CATCH = [{"Exceptions": ["java.lang.Throwable"], "Next": "back"}]
MACHINE = machine(
    {
        "a": update("post", "b", ServiceName="north", Input=["$.[a]"], Catch=_CATCH),
        "b": update("post", ServiceName="south", Input=["$.[b]"], Catch=_CATCH) | {"CompensateState": "undo_b"},
        "back": trigger("failed"),
        "failed": {"Type": "Fail"},
        **{
            name: {"Type": "ServiceTask", "ServiceName": bank, "ServiceMethod": "undo_post", "Input": [f"$.[{key}]"]}
            for name, bank, key in (("undo_post", "north", "a"), ("undo_b", "south", "b"))
        },
    }
)


@dataclass
class Transfer:
    id: str
    kind: str
    legs: dict  # By name: the branch as it is submitted. Their amounts add up to nothing.
    options: dict


class RestoreWorld(Cluster):
    def __init__(self, seed, trace, epoch, violation):
        self.chance = chance = random.Random(f"restore {seed}")
        super().__init__(Settings(), epoch, tick_seconds=1)
        self.weather, self.counts = Weather(chance), Counter()
        self.weather.network_seconds = chance.choice([0.02, 0.3, 0.8])
        self.banks = Banks(BANKS, lambda: self.weather.strikes(0.6))
        self.transfers = [_transfer(chance, f"t{number}") for number in range(8)]
        self.backup = {}  # The transactions of the copy, by id.
        self.could_ask = set()  # The banks that its TCC transactions name, and that answer after the restore.
        self.findings = []
        self.others = None  # Answers for the hosts that are no banks.
        self.lies = {}  # By operation: what a proxy answers to the next calls, in the banks' place.
        self.reader = SimulatedStore(self.store, lambda: Commit.DONE)
        self._trace, self._violation = trace, violation
        self.stops, self.down = 0, None
        self._is_prepared = self._is_store_away = self._is_stopped = False

    def play(self):
        playing = self.loop.start(self._play())
        self.check(self.loop.run(playing.done, 20 * CALM_SECONDS), "the run does not end")

    def check(self, holds, *message):
        if not holds:
            self.loop.fail(violation := self._violation(" ".join(map(str, message))))
            raise violation

    def note(self, who, *words):
        if self._trace:
            self._trace(f"{self.loop.time():8.3f}  {who:<9}{' '.join(map(str, words))}")

    async def request(self, method, path, body=None, attempts=30):
        for _ in range(attempts):
            try:
                if serving := [node for node in self.nodes if node.is_serving]:
                    status, answer, _ = await self.chance.choice(serving).answer(method, path, exact_json.dumps(body))
                    self.note("caller", method, path, status, answer[:150].decode())
                    if status != 503:
                        return status, exact_json.loads(answer)
            except CallFailed:
                pass
            await asyncio.sleep(0.5)
        return None, None

    async def _play(self):
        chance = self.chance
        for _ in range(self.weather.nodes):
            self.start_node()
        services = dict(zip(BANKS, URLS, strict=True))
        status, answer = await self.request("PUT", "/v1/machines/move", {"definition": MACHINE, "services": services})
        self.check(status == 200, answer)
        self._is_prepared = True
        lost_seconds = chance.uniform(2.2, BUSY_SECONDS)
        moments = [BUSY_SECONDS] * 2 + [BUSY_SECONDS + lost_seconds]  # Most are under way at one of the two.
        callers = [self.loop.start(self._make(transfer, chance.choice(moments))) for transfer in self.transfers]
        await self.wait(BUSY_SECONDS)
        copy, self.backup = self.store.sqlite.serialize(), self.stored()
        self.note("operator", "makes a backup")
        await self.wait(lost_seconds)
        await chance.choice([self.restore_while_stopped, self.restore_under_them])(copy)
        self.down = chance.choice([None, None, *BANKS])
        named = {one.plan.url for old in self.backup.values() if old.mode == "tcc" for one in old.user_branches()}
        self.could_ask = named - {f"http://{self.down}/bank"}
        await self.wait(chance.uniform(0, BUSY_SECONDS))
        self.weather.is_calm, self.down = True, None
        await asyncio.wait(callers)
        await self.wait_for_the_end()
        await self.reconcile(chance.sample(URLS, 2), apply=True)
        await self.reconcile(URLS, apply=True)
        await self.reconcile(URLS, apply=True, no_others=True)
        self.findings = await self.reconcile(URLS)
        audit(self)

    def stored(self):
        ids = [id for (id,) in self.store.sqlite.execute("SELECT id FROM tcc_transactions")]
        return {one.transaction.id: one.transaction for one in self.reader.load(ids)}

    async def restore_while_stopped(self, copy, seconds=None):
        self._is_stopped = True
        for node in list(self.nodes):
            node.crash()
        self.stops += 1
        self.go_back(copy)
        await asyncio.sleep(self.chance.choice([0, 5, 100]) if seconds is None else seconds)
        self._is_stopped = False
        for _ in range(self.weather.nodes):
            self.start_node()
        self.counts["restore while stopped"] += 1

    async def restore_under_them(self, copy):
        self._is_store_away = True
        await self.wait(self.chance.choice([0, 2, 9]))
        self.go_back(copy)
        self._is_store_away = False
        self.counts["restore under a coordinator"] += 1

    def go_back(self, copy):
        self.note("operator", "restores the backup")
        self.store.sqlite.deserialize(copy)
        self.keep_ticking()

    async def wait(self, seconds):
        """The coordinators' heartbeats go on meanwhile, even with no work."""
        for _ in range(steps := int(seconds) + 1):
            self.keep_ticking()
            await asyncio.sleep(seconds / steps)

    async def wait_for_the_end(self):
        await self.wait(4)  # For stray copies of calls.
        for _ in range(CALM_SECONDS):
            if not self.store.survey().unsettled:
                return
            await self.wait(1)

    async def reconcile(self, urls, **options):
        findings, body = [], {"urls": urls, **options}
        while body.get("cursor", True):
            status, page = await self.request("POST", "/v1/reconcile", body)
            self.check(status == 200, "reconcile failed:", page)
            findings += page["findings"]
            body["cursor"] = page["next"]
        for finding in findings:
            self.note("operator", "finds", finding)
            self.counts[f"found {finding['kind']}: {finding['action'] or finding['status']}"] += 1
        self.check(len({one["run"] for one in findings}) == len(findings), "found twice:", findings)
        if any(finding["status"] in ("settled", "settling") for finding in findings):
            await self.wait_for_the_end()
        return findings

    async def _make(self, transfer, moment):
        await asyncio.sleep(moment - self.chance.random() * (0.05 + 3 * self.weather.network_seconds))
        path, body = "/v1/transactions", {"id": transfer.id, "wait": 2, **transfer.options}
        await self.request("POST", path, body)
        if transfer.kind != "open":
            return
        for leg in transfer.legs.values():
            if (await self.request("POST", f"{path}/{transfer.id}/branches", leg | {"wait": 5}))[0] != 200:
                return
        ending = self.chance.choice(["abort", *[f"commit?tried={len(transfer.legs)}"] * 4])
        await self.request("POST", f"{path}/{transfer.id}/{ending}", {"wait": 0})

    # What the cluster asks.

    async def call(self, node, request):
        bank, _, name = request.url.removeprefix("http://").partition("/bank/")
        stops, subject = self.stops, f"{name} of {request.transaction.id}/{request.branch.name} at {bank}"

        async def deliver():
            if stops != self.stops:
                raise CallFailed("broken connection", "cut off")
            if bank not in self.banks.participants:
                return self.others(request)
            if self.lies.get(name):
                return self.lies[name].pop()
            status, headers, body = self.banks.participants[bank].handle(name, request.headers, request.body)
            self.note("service", "answers", subject, status, body[:300].decode())
            return wire.response_from(status, {key.lower(): value for key, value in headers.items()}, body)

        self.note(node.name, "sends", subject)
        passage = Passage(connects=False) if bank == self.down else self.weather.passage()
        return await carry(self.loop, passage, deliver, request.timeout)

    def store_delays(self, node, work):
        return StoreDelays(None, fails_at=0.3) if self._is_store_away else StoreDelays(self.chance.random() * 0.02)

    def next_commit(self, node):
        return self.weather.commit() if self._is_prepared else super().next_commit(node)

    def node_ended(self, node):
        super().node_ended(node)
        self.note(node.name, "is gone")
        if not self._is_stopped:
            self.start_node()


def _transfer(chance, id):
    kind, amount = chance.choice(KINDS), chance.randint(1, 99)
    amounts = {"a": -amount, "b": amount} | ({} if kind == "machine" else chance.choice([{}, {"c": 0}]))
    legs = {}
    for name, moved in amounts.items():
        payload = {"amount": moved, "refuses": chance.random() < 0.1, "slow": chance.random() < 0.15}
        legs[name] = {"name": name, "url": chance.choice(URLS), "payload": payload}
    options = {"timeout": chance.choice([2, 5, 20]), "call_timeout": 2, "retry": {"max_interval": 1, "stuck_after": 5}}
    branches = list(legs.values())
    if kind == "machine":
        inputs = {name: leg["payload"] for name, leg in legs.items()}
        return Transfer(id, kind, legs, options | {"mode": "machine", "machine": "move", "input": inputs})
    if kind == "open":
        return Transfer(id, kind, legs, options | {"open": True})
    if kind != "tcc" and chance.random() < 0.3:
        options["locks"] = ["till"]
    if kind == "chain":
        legs["b"]["inputs"] = {"amount": "a.opposite"}
        del legs["b"]["payload"]["amount"]
    elif kind == "graph":
        legs["b"]["after"] = []
    elif kind == "pivot":
        legs["a"]["pivot"] = True
        for leg in branches[1:]:
            leg["payload"]["refuses"] = False
    elif kind == "sleep":
        branches.insert(1, {"name": "nap", "sleep": 0.5})
    return Transfer(id, kind, legs, options | {"mode": "tcc" if kind == "tcc" else "saga", "branches": branches})
