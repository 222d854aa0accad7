"""The last comparison, which the store keeps for the console."""

from msgspec import Struct

from coordinator.service.reconcile.findings import Finding, Step
from coordinator.store.documents import Kind
from coordinator.store.interface import Store

FINDINGS_KEPT = 200
_URGENCY = ("person", "provable", "settling", "settled", "foreign")


class Report(Struct):
    started_at: float
    urls: list[str]
    apply: bool
    by: str | None = None
    no_others: bool = False
    finished_at: float | None = None
    error: str | None = None
    rows: int = 0
    transactions: int = 0
    counts: dict[str, int] = {}  # Of all findings, by status.
    findings: list[Finding] = []  # The most urgent ones.

    @property
    def left(self) -> int:
        """Counts the findings that somebody has to act on."""
        return self.counts.get("person", 0) + self.counts.get("provable", 0)

    @property
    def settled(self) -> int:
        return self.counts.get("settled", 0) + self.counts.get("settling", 0)

    def add(self, step: Step, now: float) -> None:
        self.rows += step.rows
        self.transactions += step.transactions
        for finding in step.findings:
            self.counts[finding.status] = self.counts.get(finding.status, 0) + 1
        self.findings = sorted(self.findings + step.findings, key=lambda one: _URGENCY.index(one.status))[
            :FINDINGS_KEPT
        ]
        self.finished_at, self.error = None if step.next else now, None


_REPORTS, _LAST = Kind("reconcile", Report), "last"


def last(store: Store) -> Report | None:
    found = store.get_document(_REPORTS, _LAST)
    return found.value if found else None


def begin(store: Store, report: Report) -> None:
    store.put_document(_REPORTS, _LAST, report, None)


def extend(store: Store, started_at: float, outcome: Step | str, now: float) -> None:
    """Adds a page or an error to the stored report, unless a later comparison has replaced it."""
    found = store.get_document(_REPORTS, _LAST)
    if found and found.value.started_at == started_at:
        if isinstance(outcome, Step):
            found.value.add(outcome, now)
        else:
            found.value.error = outcome
        store.put_document(_REPORTS, _LAST, found.value, found.version)
