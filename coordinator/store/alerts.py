"""Alerts, which wait in the store until the alert URL has accepted them."""

from typing import NamedTuple

from msgspec import Struct, structs

from coordinator.store import causes

AlertKey = tuple[str, int]  # A transaction's run and version.
JOB = "job"  # The event of a job's alert. Its `id` and `participant` are the job's name.


class Alert(Struct):
    event: str  # "stuck", "recovered" or JOB
    id: str
    participant: str
    branch: str | None = None
    error: str | None = None
    text: str | None = None  # Of a job, in our own words.

    def redacted(self) -> "Alert":
        """Returns a copy without any text that a participant or a user wrote."""
        return structs.replace(self, error=self.error and causes.public_error(self.error))


class StoredAlert(NamedTuple):
    key: AlertKey
    at: float
    alert: Alert
