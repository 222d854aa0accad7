"""Metrics of several processes, and one trace across all parties."""

import re

import requests
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from tests.support.api import Guarded
from tests.support.incidents import Incidents
from tests.support.processes import ROOT, wait_until
from tests.support.recorder import Answer


def families(coordinator):
    return list(text_string_to_metric_families(requests.get(f"{coordinator.url}/metrics", timeout=60).text))


def total(coordinator, name, **labels):
    samples = (sample for family in families(coordinator) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def test_every_process_reports_the_work_of_all_and_a_death_takes_nothing_back(start_coordinator, recorder):
    first, second = (Incidents(start_coordinator(), recorder) for _ in range(2))
    recorder.script("/no/try", 409)
    recorder.script("/flaky/try", 503, 200)
    for incidents in (first, second):
        incidents.committed_saga()
        incidents.ending(incidents.submit(incidents.branch("no")))
    first.submit(first.branch("flaky"), retry={"interval": 0.01})
    first.stuck()
    survivor = second.coordinator
    wait_until(
        lambda: total(survivor, "tcc_calls_total") == 15 and total(survivor, "tcc_transactions_started_total") == 6
    )
    assert total(survivor, "tcc_coordinators") == 2

    first.coordinator.kill()

    assert total(survivor, "tcc_transactions_finished_total", mode="saga", outcome="committed") == 2
    assert total(survivor, "tcc_transactions_finished_total", mode="tcc", outcome="aborted") == 2
    assert total(survivor, "tcc_transaction_duration_seconds_bucket", le="+Inf") == 5
    assert total(survivor, "tcc_calls_total", participant=first.host, operation="try", outcome="refused") == 2
    assert total(survivor, "tcc_call_duration_seconds_count") == 15
    assert total(survivor, "tcc_call_retries_total") == 1
    assert total(survivor, "tcc_transactions_unfinished", state="committing") == 1
    assert (
        total(survivor, "tcc_transactions_stuck")
        == total(survivor, "tcc_participant_stuck", participant=first.host)
        == 1
    )
    assert total(survivor, "tcc_oldest_unfinished_age_seconds") > 0
    [health] = survivor.client.request("GET", "/v1/participants")["participants"]
    assert (health["participant"], health["calls"], health["failures"], health["stuck"]) == (first.host, 15, 2, 1)

    second.committed_saga()
    survivor.stop()  # What it counted in its last moment is stored as it stops.
    assert total(survivor.start(), "tcc_transactions_finished_total", mode="saga") == 3


def test_the_manual_and_the_alert_rules_name_the_metrics_that_exist(shared_coordinator):
    wait_until(lambda: total(shared_coordinator, "tcc_last_sweep_age_seconds"))
    served = {family.name + "_total" * (family.type == "counter") for family in families(shared_coordinator)}
    [group] = YAML(typ="safe").load(ROOT / "docs/examples/prometheus-alerts.yml")["groups"]

    assert set(re.findall(r"^\| `(tcc_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)) == served
    assert {name for rule in group["rules"] for name in re.findall(r"tcc_\w+", rule["expr"])} <= served


def test_one_trace_covers_caller_coordinators_and_participant(start_coordinator, recorder, tmp_path, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    stock = Guarded(recorder, tmp_path, "stock")
    recorder.script("/stock/confirm", 503, stock.answer)
    recorder.script("/v1/traces", Answer(200, b""))
    coordinator = start_coordinator(env={"OTEL_EXPORTER_OTLP_ENDPOINT": recorder.url})
    incidents = Incidents(coordinator, recorder)

    with provider.get_tracer("shop").start_as_current_span("checkout") as checkout:
        id = incidents.submit(incidents.branch("stock"))
    coordinator.stop()
    coordinator.start()
    incidents.post(f"/v1/transactions/{id}/retry")
    incidents.ending(id)
    incidents.submit(incidents.branch("untraced"))
    coordinator.stop()

    # (trace, span, parent, name)
    spans = [
        (s.context.trace_id, s.context.span_id, s.parent and s.parent.span_id, s.name)
        for s in exporter.get_finished_spans()
    ]
    for call in recorder.calls("/v1/traces"):
        for span in ExportTraceServiceRequest.FromString(call.body).resource_spans[0].scope_spans[0].spans:
            spans.append((*map(int.from_bytes, (span.trace_id, span.span_id, span.parent_span_id)), span.name))
    names = {span: name for _, span, _, name in spans}

    def edges(is_callers):
        chosen = (span for span in spans if (span[0] == checkout.context.trace_id) is is_callers)
        return sorted(f"{names[parent] if parent else ''} > {name}" for _, _, parent, name in chosen)

    assert edges(is_callers=True) == [
        " > checkout",
        "checkout > tcc transaction",
        "tcc confirm > stock confirm",
        "tcc transaction > tcc confirm",
        "tcc transaction > tcc confirm",
        "tcc transaction > tcc try",
        "tcc try > stock try",
    ]
    assert edges(is_callers=False) == [
        " > tcc transaction",
        "tcc transaction > tcc confirm",
        "tcc transaction > tcc try",
    ]
    assert len({span[0] for span in spans}) == 2
