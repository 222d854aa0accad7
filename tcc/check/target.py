"""Calling the participant the way a coordinator does."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import requests

from tcc import exact_json, protocol
from tcc.client.adapter import DeadlineAdapter, root_cause
from tcc.echoes import without_secrets
from tcc.protocol import Outcome

ATTEMPTS_ON_ERROR = 4
EXCERPT_CHARACTERS = 100


@dataclass(frozen=True)
class Key:
    """What a participant's barrier row is keyed by. The default is one that it has never seen."""

    transaction_id: str = field(default_factory=lambda: f"check-{protocol.new_id()}")
    run: str = field(default_factory=protocol.new_id)
    branch: str = "check"
    started: str = field(default_factory=lambda: protocol.format_time(time.time()))


@dataclass(frozen=True)
class Answer:
    status: int | None  # None when no reply came; the body then says why.
    body: bytes
    seconds: float = 0.0

    @property
    def outcome(self) -> Outcome:
        return Outcome.UNKNOWN if self.status is None else protocol.classify(self.status)

    @property
    def result(self) -> Any:
        """What a coordinator would keep of it."""
        try:
            return exact_json.loads(self.body)
        except exact_json.JSONError:
            return None

    def __str__(self) -> str:
        return f"{self.status or 'no reply:'} {excerpt(self.body.decode(errors='replace'))}".rstrip()


@dataclass
class Target:
    """The participant under test. `timeout` bounds one call, and the repeats of a call that is pending."""

    url: str
    payload: bytes
    kind: str = "tcc"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secret: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    timeout: float = 10.0

    def __post_init__(self) -> None:
        self.url = self.url.rstrip("/")
        saga = self.kind == "saga"
        self.operations = {
            protocol.TRY: protocol.ACTION if saga else protocol.TRY,
            protocol.CONFIRM: protocol.CONFIRM,
            protocol.CANCEL: protocol.COMPENSATE if saga else protocol.CANCEL,
        }
        self._adapter = DeadlineAdapter(self.ca_file, connections=16)

    def call(
        self,
        operation: str,
        key: Key,
        *,
        payload: bytes | None = None,
        secret: str | None = None,
        gate: threading.Barrier | None = None,
        delay: float = 0.0,
    ) -> Answer:
        """Repeat a call until it is done or refused, within limits. Racing calls all start from one `gate`."""
        name = self.operations[operation]
        body = self.payload if payload is None else payload
        headers = protocol.call_headers(key.transaction_id, key.run, key.branch, name, key.started)
        if secret := secret or self.secret:
            headers[protocol.SIGNATURE_HEADER] = protocol.sign(secret, headers, body)
        request = requests.Request("POST", f"{self.url}/{name}", {**self.headers, **headers}, data=body).prepare()
        if gate:
            gate.wait()
            time.sleep(delay)
        deadline = time.monotonic() + self.timeout
        attempts = 0
        while True:
            answer = self.send(request)
            attempts += 1
            asks_for_patience = answer.outcome is Outcome.PENDING or answer.status in (429, 503)
            worth_repeating = asks_for_patience or (answer.outcome is Outcome.UNKNOWN and attempts < ATTEMPTS_ON_ERROR)
            if not worth_repeating or time.monotonic() >= deadline:
                return answer
            time.sleep(min(0.025 * 2**attempts, 1.0))

    def send(self, request: requests.PreparedRequest) -> Answer:
        began = time.monotonic()
        try:
            response = self._adapter.send(request, timeout=self.timeout)
            body = response.content
            if response.status_code >= 300:
                body = without_secrets(body.decode(errors="replace"), self.headers.values(), [response.url]).encode()
            return Answer(response.status_code, body, time.monotonic() - began)
        except requests.RequestException as error:
            return Answer(None, root_cause(error).encode())

    def close(self) -> None:
        self._adapter.close()


def excerpt(text: str) -> str:
    """One short line of a stranger's text, safe for a terminal and for XML."""
    line = " ".join(text[: EXCERPT_CHARACTERS * 10].split())
    line = "".join(character if character.isprintable() else "?" for character in line)
    return line if len(line) <= EXCERPT_CHARACTERS else line[: EXCERPT_CHARACTERS - 3] + "..."
