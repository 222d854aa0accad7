"""What really happened at the participants. The judge and the people read this; the coordinator cannot."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec import Raw

from tcc import exact_json, protocol
from tcc.barrier.rules import PHASES, State
from tcc.protocol import CANCEL, CONFIRM, TRY

AMOUNT = b"98765432109876543.10"


@dataclass
class Row:
    """One branch of one run."""

    effects: list = field(default_factory=list)  # The phases that took effect, in order.
    result: bytes = b""
    children: list = field(default_factory=list)
    state: State | None = None  # The barrier's row.
    lost_state: State | None = None  # What the barrier's row was when the database was lost.
    failed_attempts: set = field(default_factory=set)  # Answered with an error, and rolled back.
    refused_attempts: set = field(default_factory=set)
    is_rejected: bool = False  # A person has told the participant to refuse it.
    is_being_refused: bool = False  # A person is telling the coordinator that it is refused.
    has_heard_cancel: bool = False
    stopped: dict = field(default_factory=dict)  # By sender and phase: the last attempt that can no longer arrive.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def holds_something(self):
        """A machine's task that answers 0 says that it did nothing."""
        return TRY in self.effects and CANCEL not in self.effects and self.result != b"0"

    @property
    def is_undone(self):
        return self.has_heard_cancel and not self.holds_something

    def pass_to(self, state, phase):
        self.state = state
        self.has_heard_cancel |= phase == CANCEL


class Books:
    def __init__(self, world):
        self.rows = defaultdict(Row)  # By run and branch.
        self._world = world

    def enter(self, row, part, phase):
        """Records an effect, and fails the run if it is one too many."""
        row.effects.append(phase)
        if phase == TRY and part.is_task:
            row.result = b"0" if self._world.weather.strikes(0.1) else b"1"
        elif phase == TRY:
            row.result = exact_json.dumps({"id": f"hold-{self._world.chance.getrandbits(24)}", "amount": Raw(AMOUNT)})
        allowed = [[TRY], [TRY, CONFIRM], [TRY, CANCEL]] + ([[CANCEL]] if row.state is State.ATTEMPTED else [])
        self._world.check(row.effects in allowed, f"promise 4: {part.name} has had the effects {row.effects}")

    def earlier_effect(self, id, run, name):
        """The row of this branch in another run of the id, if its try took effect there and was not undone."""
        rows = (self.rows[record.transaction.run, name] for record in self._world.history.of(id))
        others = (row for row in rows if row is not self.rows[run, name])
        return next((row for row in others if TRY in row.effects and CANCEL not in row.effects), None)


@dataclass
class Call:
    """A request as it left the coordinator."""

    order: object
    part: object
    run: str
    sender: str  # The run that sent it. It differs from `run` for an undo.
    operation: str
    attempt: int
    url: str
    body: bytes
    key: str
    was_heard: bool

    @classmethod
    def of(cls, request, order, part):
        headers = request.headers
        return cls(
            order,
            part,
            headers[protocol.RUN_HEADER],
            request.transaction.run,
            headers[protocol.OPERATION_HEADER],
            request.attempt,
            request.url,
            request.body,
            headers[protocol.IDEMPOTENCY_HEADER],
            headers.get(protocol.HEARD_HEADER) == "done",
        )

    @property
    def phase(self):
        """None for a notification."""
        return PHASES.get(self.operation)

    def __str__(self):
        return f"{self.operation} #{self.attempt} of {self.order.id}/{self.part.name}"
