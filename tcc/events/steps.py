"""A service's part in a choreographed saga: an action and its compensation, behind one barrier row."""

import dataclasses
import time
from typing import Any

from tcc import exact_json, protocol
from tcc.barrier.rules import State, Verdict
from tcc.barrier.table import Barrier, Call, hash_payload
from tcc.errors import Refused
from tcc.events import outbox
from tcc.events.event import SAGA_HEADER, Event, parse_time
from tcc.participant.handler import Handler

_RUN = "choreography"  # A coordinator's runs are random, so its transactions never share a row with these sagas.


def invoke(handler: Handler, session: Any, event: Event) -> bytes | None:
    loaded: Any = dataclasses.replace(event, payload=handler.load(event.payload))
    return handler.run(session, loaded)


@dataclasses.dataclass(frozen=True)
class SagaStep:
    barrier: Barrier
    name: str
    refusal_topic: str | None

    def act(self, handler: Handler, session: Any, event: Event) -> None:
        call = self._call(protocol.ACTION, event)
        try:
            entry = self.barrier.enter(session.connection(), call)
        except Refused as refusal:
            if refusal.code == "already_cancelled":  # The compensation came first, so the action must never happen.
                return
            raise
        if entry.rule.verdict is not Verdict.RUN:
            return
        try:
            with session.begin_nested():
                result = invoke(handler, session, event)
        except Refused as refusal:
            if self.refusal_topic is None:
                raise
            self.barrier.leave(session.connection(), call, State.CANCELLED)
            outbox.publish(session, self.refusal_topic, {"code": refusal.code, "message": str(refusal.message)})
        else:
            self.barrier.leave(session.connection(), call, entry.rule.state, result)

    def compensate(self, handler: Handler, session: Any, event: Event) -> None:
        call = self._call(protocol.COMPENSATE, event)
        rule, result, _ = self.barrier.enter(session.connection(), call)
        if rule.verdict is Verdict.RUN:
            invoke(handler, session, dataclasses.replace(event, result=exact_json.loads(result) if result else None))
            self.barrier.leave(session.connection(), call, rule.state)

    def _call(self, operation: str, event: Event) -> Call:
        if event.saga is None or not protocol.is_name(event.saga):
            raise Refused(f"a step needs a saga's id: publish with saga=, or set {SAGA_HEADER}", "no_saga")
        started = parse_time(event.headers.get(protocol.STARTED_HEADER)) or time.time()
        return Call(event.saga, _RUN, self.name, operation, round(started * 1000), hash_payload(event.payload))
