"""Posts stored alerts to the alert URL, at least once. Many about one participant become one."""

import logging
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, urlencode

import requests

from coordinator.engine.clock import Clock
from coordinator.monitoring import alert_queue, receivers
from coordinator.settings import Settings
from coordinator.store import statistics
from coordinator.store.alerts import JOB, StoredAlert
from coordinator.store.interface import Store
from coordinator.store.tally import ALERTED, DROPPED, FAILED, Series, Tally
from tcc.backoff import backoff
from tcc.client.adapter import DeadlineAdapter
from tcc.protocol import format_time

SINGLE_UP_TO = 3
IDS_IN_SUMMARY = 10
GATHER_SECONDS = 1.0  # Alerts that follow each other this closely belong together,
LONGEST_GATHER_SECONDS = 10.0  # but the first does not wait longer than this.
LONGEST_PAUSE_SECONDS = 60.0
POST_TIMEOUT_SECONDS = 10.0
LEASE_SECONDS = 30.0
RETRY_SECONDS = 5.0
REFUSED_SECONDS = 60.0  # A receiver that is being deployed may give 404 or 403 for a short time.
_BAD_CONTENT = (400, 413, 415, 422)
_TRY_LATER = (408, 425, 429)

log = logging.getLogger("tcc.alerts")

# urllib3 logs the path of each request, and a webhook's path is its secret.
_is_posting = ContextVar("is_posting", default=False)
for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(lambda _: not _is_posting.get())


class Alerter:
    def __init__(self, url: str, settings: Settings, store: Store, clock: Clock) -> None:
        self._url = url
        self._settings = settings
        self._store = store
        self._clock = clock
        self._pause = self._sent_at = 0.0
        self._busy_rounds = 0
        self._session = requests.Session()
        adapter = DeadlineAdapter(settings.ca_file, connections=1)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, adapter)

    def deliver(self) -> None:
        """Posts the alerts that are due. It blocks."""
        now = self._clock.now()
        if now < self._sent_at + self._pause or not (waiting := alert_queue.waiting(self._store, now)):
            return
        if now - waiting[-1].at < GATHER_SECONDS and now - waiting[0].at < LONGEST_GATHER_SECONDS:
            return
        until = now + LEASE_SECONDS
        groups = group(alert_queue.lease(self._store, now, until))
        if not self._send_all(groups, until):
            alert_queue.release(self._store, until, self._clock.now() + RETRY_SECONDS)
            return
        alert_queue.release(self._store, until, now)
        # While an outage keeps producing alerts, they go out less and less often.
        is_sustained = now - self._sent_at < 2 * LONGEST_PAUSE_SECONDS and any(len(some) > 1 for some in groups)
        self._busy_rounds = self._busy_rounds + 1 if is_sustained else 0
        self._pause = backoff(self._busy_rounds + 1, 2, LONGEST_PAUSE_SECONDS + 2) - 2  # 0, 2, 6, 14, 30, 60.
        self._sent_at = now

    def _send_all(self, groups: list[list[StoredAlert]], until: float) -> bool:
        """Returns whether none is left. A refused alert holds up only those about the same transactions."""
        kept: set[str] = set()
        for stored in groups:
            if self._clock.now() > until - POST_TIMEOUT_SECONDS:
                return False
            ids = {one.alert.id for one in stored}
            if ids & kept:
                kept |= ids
                continue
            alert = self._body(stored)
            status, problem = self._post(receivers.body_for(self._url, alert))
            is_refused = 300 <= status < 500 and status not in _TRY_LATER
            is_old = self._clock.now() - stored[-1].at >= REFUSED_SECONDS
            if status in _BAD_CONTENT or (is_refused and is_old):
                log.error("TCC_ALERT_URL refused an alert (%s), so it is dropped: %s", problem, alert["text"])
                self._count(DROPPED)
            elif not 200 <= status < 300:
                log.error("the alert URL did not take an alert (%s); it will be sent again", problem)
                self._count(FAILED)
                if not is_refused:
                    return False
                kept |= ids
                continue
            self._store.change_alerts(remove=[one.key for one in stored])
        return not kept

    def _count(self, outcome: str) -> None:
        counted: Tally = [(Series(ALERTED, "", outcome), [0, 1])]
        statistics.add(self._store, statistics.Report(ALERTED, self._clock.now(), counted, None))

    def _post(self, body: dict[str, Any]) -> tuple[int, str]:
        """Returns the status, which is 0 if there was no answer, and a description of it."""
        posting = _is_posting.set(True)
        try:
            with self._session.post(
                self._url, json=body, timeout=POST_TIMEOUT_SECONDS, allow_redirects=False, stream=True
            ) as response:
                return response.status_code, f"HTTP {response.status_code}"
        except requests.RequestException as error:
            return 0, type(error).__name__  # Its message would repeat the URL, which is often a secret.
        finally:
            _is_posting.reset(posting)

    def _body(self, stored: list[StoredAlert]) -> dict[str, Any]:
        alert, count = stored[-1].alert, len(stored)
        console = f"{(self._settings.public_url or self._settings.own_url).rstrip('/')}/console"
        if alert.event == JOB:
            at, link = format_time(stored[-1].at), f"{console}/jobs"
            return {"event": JOB, "job": alert.id, "at": at, "link": link, "text": f"{alert.text}: {link}"}
        if count == 1:
            subject, page = f"Transaction {alert.id} is", f"transactions/{quote(alert.id)}"
        else:
            query = {"participant": alert.participant} | ({"stuck": "true"} if alert.event == "stuck" else {})
            subject, page = f"{count} transactions are", f"transactions?{urlencode(query)}"
        link = f"{console}/{page}"
        news = "stuck on" if alert.event == "stuck" else "no longer stuck on"
        return {
            "event": alert.event,
            "count": count,
            "id": alert.id,
            "ids": [one.alert.id for one in stored[-IDS_IN_SUMMARY:]],
            "participant": alert.participant,
            "branch": alert.branch,
            "error": alert.error,
            "at": format_time(stored[-1].at),
            "link": link,
            "text": f"{subject} {news} {alert.participant}: {link}",  # Chat tools render this, so no foreign text.
        }


def group(stored: list[StoredAlert]) -> list[list[StoredAlert]]:
    """Returns one list for each alert to send, ordered so that the last alert about a participant is up to date."""
    kinds: dict[tuple[str, str], list[StoredAlert]] = {}
    for one in stored:
        kinds.setdefault((one.alert.participant, one.alert.event), []).append(one)
    groups = [
        some for kind in kinds.values() for some in ([kind] if len(kind) > SINGLE_UP_TO else [[one] for one in kind])
    ]
    return sorted(groups, key=lambda some: (some[-1].at, some[-1].key))
