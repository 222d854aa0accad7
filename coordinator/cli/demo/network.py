"""A stand-in for a bad network, in front of the services. It keeps its state in files, which outlive a crash."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

Mishap = Literal["delayed", "lost"]


class Event(NamedTuple):
    transaction_id: str
    branch: str
    operation: str
    status: int | None  # None while the call is kept from its service.
    text: str


class Network:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._journal = directory / "calls.jsonl"

    @contextmanager
    def obstruct(self, branch: str, operation: str, mishap: Mishap) -> Iterator[None]:
        """Keep such calls from their service until the block ends. Then they arrive late, or never."""
        gate = self._gate(branch, operation)
        gate.write_text(mishap)
        try:
            yield
        finally:
            gate.unlink()

    def carry(self, transaction_id: str, branch: str, operation: str) -> bool:
        """Wait while the call is obstructed. False if it is lost."""
        gate = self._gate(branch, operation)
        try:
            mishap = gate.read_text()
        except FileNotFoundError:
            return True
        self.record(Event(transaction_id, branch, operation, None, f"{mishap} in the network"))
        while gate.exists():
            time.sleep(0.01)
        return mishap == "delayed"

    def record(self, event: Event) -> None:
        with self._journal.open("a") as journal:
            journal.write(json.dumps(event) + "\n")

    def events(self) -> list[Event]:
        lines = self._journal.read_text().split("\n") if self._journal.exists() else []
        return [Event(*json.loads(line)) for line in lines[:-1]]  # The last is empty, or still being written.

    def _gate(self, branch: str, operation: str) -> Path:
        return self._directory / f"{branch}.{operation}.gate"
