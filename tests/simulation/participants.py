"""The other side of the calls: services behind the barrier's own rules, and a card API that has no barrier."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec import Raw

from coordinator.engine.transports import Response
from tcc import exact_json, protocol
from tcc.barrier.rules import PHASES, RULES, State, Verdict
from tcc.protocol import CANCEL, CONFIRM, TRY
from tests.simulation.orders import child_of

AMOUNT = b"98765432109876543.10"
FAILURE = Response(503, b'{"code": "Unavailable", "message": "rolled back"}')
REFUSAL = Response(409, b'{"code": "Busy", "message": "not now"}')


@dataclass
class Row:
    """What really happened to one branch."""

    state: State | None = None
    result: bytes = b""
    effects: list = field(default_factory=list)  # The phases whose handlers have committed.
    children: list = field(default_factory=list)
    refused_attempts: set = field(default_factory=set)
    is_rejected: bool = False  # By the person whom a pending step waited for.
    is_settled_by_hand: bool = False
    has_heard_cancel: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def holds_something(self):
        return TRY in self.effects and CANCEL not in self.effects

    @property
    def is_undone(self):
        return self.has_heard_cancel and not self.holds_something

    def pass_to(self, state, phase):
        self.state = state
        self.has_heard_cancel |= phase == CANCEL


class Participants:
    def __init__(self, world):
        self.rows = defaultdict(Row)  # By run and branch.
        self.notified = set()
        self._world = world
        self._chance, self._weather = world.chance, world.weather

    async def handle(self, call):
        if call.operation == "notify":
            self.notified.add(call.run)
            return Response(204)
        row = self.rows[call.run, call.part.name]
        async with row.lock:
            if self._weather.strikes(self._weather.rollbacks) and not call.part.children:
                return FAILURE
            if call.part.is_card:
                return self._card(call, row)
            return await self._barrier(call, row)

    def settle_by_hand(self, row, operation):
        """What an operator does before `resolve`, and a person before `complete`."""
        phase = PHASES[operation]
        rule = RULES[row.state, phase]
        if rule.verdict is Verdict.RUN:
            self._take_effect(row, phase)
        row.pass_to(rule.state, phase)
        row.is_settled_by_hand = True
        return rule.verdict is not Verdict.REFUSE

    async def _barrier(self, call, row):
        phase = PHASES[call.operation]
        rule = RULES[row.state, phase]
        if rule.verdict is Verdict.REFUSE:
            row.refused_attempts.add(call.attempt)
            return REFUSAL
        if rule.verdict is Verdict.RUN:
            unfinished = await self._try(call, row) if phase == TRY else self._obstruct_second_phase()
            if unfinished:
                return unfinished
            self._take_effect(row, phase)
            if phase == TRY and call.order.mode == "machine":
                row.result = b"0" if self._weather.strikes(0.1) else b"1"
        row.pass_to(rule.state, phase)
        return Response(200, row.result, children=",".join(row.children)) if phase == TRY else Response(200)

    async def _try(self, call, row):
        part = call.part
        # A machine's Status may declare that a refusal had no effect, which a copy of that call must not disprove.
        is_refused_copy = call.order.mode == "machine" and call.attempt in row.refused_attempts
        if self._weather.strikes(1 if row.is_rejected else part.refuses) or is_refused_copy:
            row.refused_attempts.add(call.attempt)
            return REFUSAL
        if part.pending == "person" and not row.is_rejected:
            if row.state is None:
                self._world.start(self._world.people.approve(call, row))
            row.state = State.ATTEMPTED
            return Response(202, retry_after="3600")
        if part.pending == "poll" and self._weather.strikes(0.6):
            row.state = State.ATTEMPTED
            return Response(202, retry_after=self._chance.choice([None, "1"]))
        return await self._add_children(call, row) if part.children else None

    async def _add_children(self, call, row):
        """The parent's local transaction stays open meanwhile, and a repeat of it may choose another child."""
        name = self._chance.choice("xy")
        child = child_of(call.order, call.part, name)
        body = child.to_json() | {"name": name, "parent": call.part.name, "run": call.run, "wait": 2}
        status = await self._world.callers.post(call.order, "branches", body, attempts=2)
        if status == 409:
            row.refused_attempts.add(call.attempt)
            return REFUSAL
        if status != 200 or self._weather.strikes(self._weather.rollbacks + 0.25):
            return FAILURE
        row.children = [child.name]
        return None

    def _obstruct_second_phase(self):
        if self._weather.strikes(self._weather.rollbacks / 2):
            return self._chance.choice([REFUSAL, Response(404), Response(202), Response(302)])
        return None

    def _card(self, call, row):
        """One hold for each authorisation, unless the API honours keys. A capture or void can be repeated."""
        phase = PHASES[call.operation]
        if phase != TRY:
            is_ours = row.result and call.url.endswith("/" + exact_json.loads(row.result)["id"])
            self._world.check(is_ours, f"promise 5: {call} names a hold that was never given")
            if phase not in row.effects:
                self._take_effect(row, phase)
            row.pass_to(State.CONFIRMED if phase == CONFIRM else State.CANCELLED, phase)
            return Response(200)
        if row.is_settled_by_hand:  # The operator has seen to the calls that were still on their way.
            return FAILURE
        honours_keys = call.part.options["idempotent"]
        if not (row.effects and honours_keys):
            # A decline is final, except for a saga's later attempts, which may have to succeed in the end.
            is_declined = call.attempt in row.refused_attempts or (row.refused_attempts and call.operation == TRY)
            if self._weather.strikes(call.part.refuses) or (is_declined and honours_keys):
                row.refused_attempts.add(call.attempt)
                return Response(402)
            self._take_effect(row, phase)
            row.state = State.TRIED
        return Response(201, row.result)

    def _take_effect(self, row, phase):
        row.effects.append(phase)
        if phase == TRY:
            row.result = exact_json.dumps({"id": f"hold-{self._chance.getrandbits(24)}", "amount": Raw(AMOUNT)})
        is_in_order = row.effects in ([TRY], [CANCEL], [TRY, CONFIRM], [TRY, CANCEL])  # A pending try has a cancel.
        self._world.check(is_in_order, f"promise 4: a branch has had the effects {row.effects}")


@dataclass
class Call:
    """A request as it left the coordinator."""

    order: object
    part: object
    run: str
    operation: str
    attempt: int
    url: str
    body: bytes
    key: str

    @classmethod
    def of(cls, request, order, part):
        headers = request.headers
        run, key = headers[protocol.RUN_HEADER], headers[protocol.IDEMPOTENCY_HEADER]
        return cls(
            order, part, run, headers[protocol.OPERATION_HEADER], request.attempt, request.url, request.body, key
        )

    def __str__(self):
        return f"{self.operation} #{self.attempt} of {self.order.id}/{self.part.name}"
