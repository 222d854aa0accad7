"""OpenTelemetry spans: one for each transaction, under its caller's, and one for each call, under that.

A transaction's span is named by its run, so that whichever coordinator makes a call finds the parent with nothing
stored, and whichever one finishes the transaction can report the span.
"""

import hashlib
import os

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from coordinator.addresses import CALLS_TO_THE_STORE, host_of
from coordinator.core.events import Reply
from coordinator.core.model import Transaction
from coordinator.core.transitions import State
from coordinator.engine.observers import Observer
from coordinator.transports import Request
from tcc.protocol import Outcome

_propagator = TraceContextTextMapPropagator()


class _Ids(RandomIdGenerator):
    """Random, but for the span that is being started while `chosen` is set."""

    chosen: SpanContext | None = None

    def generate_trace_id(self) -> int:
        return self.chosen.trace_id if self.chosen else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.chosen.span_id if self.chosen else super().generate_span_id()


class Tracing(Observer):
    """Configured by the standard OTEL_* variables."""

    def __init__(self) -> None:
        resource = Resource.create({SERVICE_NAME: os.environ.get("OTEL_SERVICE_NAME") or "tcc-coordinator"})
        self._ids = _Ids()
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("tcc-toolkit")
        self._calls: dict[int, Span] = {}

    def close(self) -> None:
        self._provider.shutdown()

    def call_starting(self, request: Request) -> None:
        if request.url in CALLS_TO_THE_STORE:
            return
        attributes: dict[str, str | int] = {
            "tcc.transaction": request.transaction.id,
            "tcc.branch": request.branch.name,
            "tcc.operation": request.operation,
            "tcc.attempt": request.attempt,
            "tcc.participant": host_of(request.url),
        }
        parent = trace.set_span_in_context(NonRecordingSpan(self._identify(request.transaction)), Context())
        span = self._tracer.start_span(f"tcc {request.operation}", parent, SpanKind.CLIENT, attributes)
        self._calls[id(request)] = span
        _propagator.inject(request.headers, trace.set_span_in_context(span, parent))

    def call_ended(self, request: Request, reply: Reply | None) -> None:
        span = self._calls.pop(id(request), None)
        if span is None:
            return
        if reply is not None:
            span.set_attribute("tcc.outcome", reply.outcome.value)
            if reply.status is not None:
                span.set_attribute("http.response.status_code", reply.status)
            if reply.outcome in (Outcome.UNKNOWN, Outcome.REFUSED):
                kind = reply.label
                span.set_status(StatusCode.ERROR, kind)
        span.end()

    def stored(self, transaction: Transaction, previous: State | None, was_stuck: bool) -> None:
        if transaction.finished_at is None or previous is transaction.state:
            return
        attributes = {"tcc.transaction": transaction.id, "tcc.mode": transaction.mode}
        attributes["tcc.state"] = transaction.state.value
        self._ids.chosen = self._identify(transaction)
        started = int(transaction.created_at * 1e9)
        span = self._tracer.start_span(
            "tcc transaction", _caller(transaction), SpanKind.SERVER, attributes, start_time=started
        )
        self._ids.chosen = None
        if transaction.reason is not None:
            span.set_status(StatusCode.ERROR, transaction.state.value)  # The reason's code may be a participant's.
        span.end(int(transaction.finished_at * 1e9))

    def _identify(self, transaction: Transaction) -> SpanContext:
        digest = hashlib.sha256(transaction.run.encode()).digest()
        caller = _caller(transaction)
        trace_id = trace.get_current_span(caller).get_span_context().trace_id or int.from_bytes(digest[:16])
        decision = self._provider.sampler.should_sample(caller, trace_id, "tcc transaction").decision
        flags = TraceFlags(TraceFlags.SAMPLED if decision is Decision.RECORD_AND_SAMPLE else TraceFlags.DEFAULT)
        return SpanContext(trace_id, int.from_bytes(digest[16:24]), is_remote=False, trace_flags=flags)


def _caller(transaction: Transaction) -> Context:
    headers = {"traceparent": transaction.traceparent or "", "tracestate": transaction.tracestate or ""}
    return _propagator.extract(headers, Context())
