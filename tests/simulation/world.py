"""One run: random transactions under random faults, then calm, in which everything has to finish."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from unittest.mock import patch

from coordinator.addresses import host_of
from coordinator.core.events import Replied
from coordinator.core.model import Plan
from coordinator.engine import hosts, observers, watcher
from coordinator.modes.machine import flow
from coordinator.service import submissions
from coordinator.settings import Settings
from coordinator.store import keys, records
from coordinator.testing.cluster import Cluster
from coordinator.testing.network import CallFailed, Passage, carry
from coordinator.testing.node import StoreDelays
from coordinator.testing.store import Commit, SimulatedStore
from coordinator.transports import wire
from tcc import exact_json
from tcc.errors import RequestError
from tcc.questions import ROWS
from tests.simulation import incidents, long_sagas, machine_waits, machines, questions
from tests.simulation.books import Books, Call
from tests.simulation.callers import Callers
from tests.simulation.history import History
from tests.simulation.orders import Part, random_order
from tests.simulation.outcomes import Outcomes
from tests.simulation.participants import Participants
from tests.simulation.people import People
from tests.simulation.promises import Promises
from tests.simulation.proxies import Proxies
from tests.simulation.restores import RestoreWorld
from tests.simulation.settling import Settler
from tests.simulation.weather import Weather

IDS = ("t1", "t2", "t3", "t4")
EPOCH = 1_000_000_000.0
FINISH_WITHIN_SECONDS = 55  # Less than the minute after which a waiter for a lock asks again unprompted.
STRAY_COPIES_SECONDS = 30
SEEDS_PER_RESTORE = 40  # The last of so many seeds has its store go back to an earlier copy.
CPU_SECONDS = 20  # An ordinary seed takes a thousandth of this.


class Violation(AssertionError):
    pass


def simulate(seed, trace=None):
    """Counts what happened, or raises. `trace` is called with a line for each event."""
    is_restore = seed % SEEDS_PER_RESTORE == SEEDS_PER_RESTORE - 1
    world = RestoreWorld(seed, trace, EPOCH, Violation) if is_restore else World(seed, trace)
    with closing(world), _tuned(world.chance), _limited(world):
        world.play()
        return world.counts


@contextmanager
def _tuned(chance):
    """Small limits, so that a few transactions reach the code that production reaches only under load."""
    changes = [
        (submissions, "new_run", lambda: f"{chance.getrandbits(96):024x}"),
        (keys, "shared_key", lambda store, name: "0123456789"),
        (watcher, "WATCH_SECONDS", chance.choice([0.2, 1])),
        (hosts, "DOWN_AFTER_FAILURES", chance.choice([2, 20])),
        (records, "ROW_BYTES", chance.choice([100, 3000, 3000, 3000])),
        (flow, "MAX_VISITS", 20),
        (observers.log, "disabled", True),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        yield


@contextmanager
def _limited(world):
    """Fails a run that spins. Virtual time cannot, since a cycle need not let it pass."""

    def stop(*_):
        world.check(False, f"runaway: still busy after {CPU_SECONDS} s of CPU time")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS, 0.1)  # Again and again, in case the error is swallowed.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


class World(Cluster):
    def __init__(self, seed, trace):
        self.chance = chance = random.Random(seed)
        settings = Settings(host_limit=chance.choice([1, 256, 256]), max_active=chance.choice([3, 5000, 5000, 5000]))
        super().__init__(settings, EPOCH, tick_seconds=chance.choice([1, 2, 2]))
        self.weather = Weather(chance)
        self.waits = None  # Sends signals and checks the waits, in the seeds that have some.
        if seed >= machine_waits.FIRST_SEED:
            self.waits, self.weather.modes, self.weather.purges = machine_waits.MachineWaits(self), ("machine",), False
        elif seed >= long_sagas.FIRST_SEED:
            self.waits, self.weather.modes, self.weather.purges = long_sagas.LongSagas(self), ("saga",), False
        self.counts = Counter()
        self.unreachable = []
        self.operator_database = SimulatedStore(self.store, lambda: Commit.DONE)
        self.orders = {id: random_order(chance, self.weather, id) for id in IDS[: self.weather.orders]}
        for order in self.orders.values() if isinstance(self.waits, long_sagas.LongSagas) else ():
            long_sagas.lengthen(chance, order)
        self.history, self.books, self.callers = History(self), Books(self), Callers(self)
        self.participants, self.proxies = Participants(self), Proxies(self)
        self.promises, self.outcomes = Promises(self), Outcomes(self)
        self.settler, self.people = Settler(self), People(self)
        self._trace = trace
        self._tasks = []
        self._is_prepared = False

    def play(self):
        loop, weather = self.loop, self.weather
        self._prepare()
        for order in self.orders.values():
            self.note("caller", "will submit", order.body(0).replace(b"x" * 400, b"..."))
            self.start(self.callers.place(order))
            for _ in range(weather.meddling):
                self.start(self.people.meddle(order, weather.seconds))
        if self.waits:
            self.waits.start()
        for _ in range(weather.incidents):
            self.start(incidents.strike(self, weather.seconds / 2))
        if weather.purges:
            self.start(incidents.keep_purging(self))
        loop.run(lambda: False, loop.time() + weather.seconds)
        weather.is_calm = True
        self.note("weather", "is calm")
        self._finish_work()
        self.keep_ticking()  # A node that woke after the last tick has yet to tidy.
        loop.run(lambda: False, loop.time() + STRAY_COPIES_SECONDS)
        if self.has_work():  # A stray request has begun an undo, or a new run of an id that was purged.
            self._finish_work()
            loop.run(lambda: False, loop.time() + STRAY_COPIES_SECONDS)
        for record in self.history.records.values():
            self.outcomes.judge(record)
        self.promises.check_end()
        self._check_nothing_is_left()

    def start(self, work):
        self._tasks.append(self.loop.start(work))
        return self._tasks[-1]

    def has_work(self):
        return self.history.unsettled() or not all(task.done() for task in self._tasks)

    def check(self, holds, *message):
        if not holds:
            violation = Violation(" ".join(map(str, message)))
            self.loop.fail(violation)  # In case the coordinator's code is between here and the loop.
            raise violation

    def note(self, who, *words):
        if self._trace:
            text = " ".join(word.decode() if isinstance(word, bytes) else str(word) for word in words)
            self._trace(f"{self.loop.time():8.3f}  {who:<9}{text}")

    def order_of(self, transaction):
        return self.orders[transaction.undo_of[0] if transaction.undo_of else transaction.id]

    def as_undo(self, order, id):
        return replace(order, id=id)

    def any_node(self):
        if not self.nodes:
            raise CallFailed("cannot connect", "no coordinator is up", sent=False)
        return self.chance.choice(self.nodes)

    # What the cluster asks.

    async def call(self, node, request):
        if request.operation == ROWS:
            return await questions.ask(self, node, request)
        order = self.order_of(request.transaction)
        call = Call.of(request, order, order.parts.get(request.branch.name) or Part(request.branch.name))
        passage = self.weather.passage(may_duplicate=call.phase is None or call.phase in call.part.deduplicates)
        if host_of(request.url) in self.unreachable:
            passage = Passage(connects=False)
        self.note(node.name, "sends", call, _describe(passage))
        self.promises.check_call(call)
        self.counts[call.operation] += 1

        async def deliver():
            response = await self.participants.handle(call)
            self.note("service", "answers", call, response.status, response.children or "")
            return response

        if request.url.startswith("queue:"):
            self.start(self._queue(request.transaction.id, call, passage, deliver))
            return await asyncio.sleep(self.chance.random() * self.weather.network_seconds)
        return await carry(self.loop, passage, self.proxies.before(call, deliver), request.timeout)

    def store_delays(self, node, work):
        if f"store of {node.name}" in self.unreachable:
            return StoreDelays(None, fails_at=0.3)
        delays = self.weather.store_delays() if self._is_prepared else StoreDelays()
        if work == node.store.acquire_locks and self.weather.strikes(0.3):  # The answer comes stale.
            return delays._replace(back=self.chance.random() * 3)
        if delays.fails_at is not None:
            fate = "fails" if delays.there is None else f"fails, and lands in {delays.there:.3f} s all the same"
            self.note(node.name, getattr(work, "func", work).__name__, fate)
            self.counts["failed work" if delays.there is None else "late work"] += 1
        return delays

    def writes_quickly(self, node):
        is_quick = f"store of {node.name}" not in self.unreachable and self.weather.writes_quickly()
        self.counts["quick write"] += is_quick
        return is_quick

    def next_commit(self, node):
        commit = self.weather.commit() if self._is_prepared else Commit.DONE
        if commit is not Commit.DONE:
            self.note(node.name, commit.value)
            self.counts[commit.value] += 1
        return commit

    def committed(self):
        super().committed()
        for record, before in self.history.catch_up():
            machines.add_parts(self.chance, self.order_of(record.transaction), record.transaction)
            self.promises.check_record(record, before)
            if self.waits:
                self.waits.check_record(record, before)
            self.outcomes.judge(record)
            self._provoke(self.order_of(record.transaction))
            if record.is_settled and not (before and before.finished_at):
                self.counts[f"{record.transaction.mode} {record.transaction.state}"] += 1
            if record.aborts and not (before and before.reason):
                self.counts[f"reason {record.transaction.reason.code}"] += 1

    def node_ended(self, node):
        super().node_ended(node)
        self.note(node.name, "is gone")
        self.loop.after(self.chance.random() * self.chance.choice([0.1, 2]), self.start_node)

    # The rest.

    def _prepare(self):
        self.note(
            "weather", self.weather, f"host_limit={self.settings.host_limit} max_active={self.settings.max_active}"
        )
        for _ in range(self.weather.nodes):
            self.start_node()
        self.loop.run(lambda: all(node.is_serving for node in self.nodes))
        if any(order.mode == "machine" for order in self.orders.values()):
            definitions = machines.definitions(self.chance.randrange(machines.DEFINITIONS))
            for name, definition in (self.waits.add_to(definitions) if self.waits else definitions).items():
                body = exact_json.dumps({"definition": definition, "services": {"shop": "http://north"}})
                self.note("operator", "publishes", name, body)
                publishing = self.start(self.nodes[0].answer("PUT", f"/v1/machines/{name}", body))
                self.loop.run(publishing.done)
                self.check(publishing.result().status == 200, publishing.result().body)
        self._is_prepared = True

    def _finish_work(self):
        clearing_up = self.loop.start(self.settler.clear_up())
        self.loop.run(clearing_up.done, self.loop.time() + FINISH_WITHIN_SECONDS)
        self.check(not self.has_work(), "unfinished, long after the last fault:", *self.history.unsettled())

    def _provoke(self, order):
        weather = self.weather
        if weather.strikes(weather.provocation):
            self.start(self.people.meddle(order, weather.network_seconds))
        if weather.strikes(weather.provocation / 5):
            self.start(incidents.strike(self, weather.store_seconds + weather.network_seconds))
        if weather.strikes(weather.forgetting):
            incidents.lose_database(self)

    async def _queue(self, id, call, passage, deliver):
        """A reply waits in the broker until some coordinator has stored it."""
        try:
            response = await carry(self.loop, passage, deliver, 10)
        except CallFailed:
            return
        event = Replied(
            call.part.name, call.operation, call.attempt, wire.read_response(Plan("part"), call.operation, response, 0)
        )

        async def take(node):
            try:
                return await node.engine.request(id, lambda _: True, event=event)
            except RequestError:
                return False

        while True:
            if serving := [node for node in self.nodes if node.is_serving]:
                node = self.chance.choice(serving)
                self.keep_ticking()
                taking = self.loop.start(take(node), node.process)
                await asyncio.wait([taking], timeout=2)
                if taking.done() and taking.result():
                    return
            await asyncio.sleep(0.5)

    def _check_nothing_is_left(self):
        self.check(not self.history.unsettled(), "unfinished:", *self.history.unsettled())
        for table, condition in (("locks", "true"), ("parts", "run NOT IN (SELECT run FROM tcc_transactions)")):
            rows = self.store.sqlite.execute(f"SELECT * FROM tcc_{table} WHERE {condition}").fetchall()
            self.check(not rows, table, "are left in the store:", rows)
        for node in self.nodes:
            calls = sum(host.in_flight.total() for host in node.engine.dispatcher.hosts.values())
            self.check(
                not (node.engine.actors or node.engine.actors.used_capacity or calls), node.name, "has not let go"
            )


def _describe(passage):
    if not passage.connects:
        return "(no connection)"
    faults = {
        "lost": not passage.arrivals,
        "duplicated": len(passage.arrivals) > 1,
        "delayed": max((*passage.arrivals[:1], passage.reply_delay or 0)) > 0.1,
        "reply lost": passage.reply_delay is None,
    }
    return "".join(f"({fault})" for fault, applies in faults.items() if applies)
