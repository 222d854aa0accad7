"""Turns what the rules have changed into the next write."""

from coordinator import addresses
from coordinator.core.model import LOCKS_BRANCH, Branch
from coordinator.core.rules import Rules
from coordinator.core.witnesses import LISTING_BRANCH, is_witness
from coordinator.engine.dispatcher import Dispatcher
from coordinator.engine.lanes import name_lane
from coordinator.modes.saga.functions import name_old_run
from coordinator.store import alerts
from coordinator.store.causes import cause_of, participant_of
from coordinator.store.records import Layout
from coordinator.store.tags import label_tags, tags_of
from coordinator.store.values import HOSTS_LENGTH, NEVER, NOBODY, Extras, Row, Write, join_tags

# An actor that is due this soon stays in memory with a timer. Recovery gives it a grace period before it claims.
NEAR_SECONDS = 2.0
_GRACE_SECONDS = 1.5
# The store grants locks by itself. A transaction asks for them only if it has not heard of that by this time.
ASK_FOR_LOCKS_SECONDS = 2.0
_CALLING_NO_HOST = (LOCKS_BRANCH, LISTING_BRANCH)


class WriteBuilder:
    """Builds the writes of one transaction, starting from the row that was last read or written."""

    def __init__(self, rules: Rules, last: Row | None, layout: Layout, label_secret: bytes = b"") -> None:
        self.rules = rules
        self.last = last
        self.layout = layout
        self.needs: set[str] = set()  # The addresses that not every coordinator can call.
        self._hosts: set[str] = set()
        self._hosts_text = " "
        self._labels = label_tags(rules.transaction.labels, label_secret) if rules.transaction.labels else ()
        self._tags: list[str] = []
        self._tags_text = ""
        self._served = 0
        self._owned_lane: str | None = None
        for url in rules.mode.future_urls():
            self._note_url(url)
        for name in rules.transaction.branches:
            self._note_branch(name)
        self._first_branches = len(rules.transaction.branches)
        if last is None:
            rules.record.note_new()
            if rules.transaction.locks and not rules.record.holds_locks():
                rules.record.wait(rules.transaction.branches[LOCKS_BRANCH], rules.record.now + ASK_FOR_LOCKS_SECONDS)
        elif self.needs and rules.transaction.name is None:
            name_old_run(rules.transaction)

    def is_served_by(self, dispatcher: Dispatcher) -> bool:
        """Whether this process can make all of the transaction's calls."""
        if self._served != len(self.needs) and all(dispatcher.serves(url) for url in self.needs):
            self._served = len(self.needs)
        return self._served == len(self.needs) and dispatcher.may_work_on(self.needs)

    def next_write(self, now: float, node: str, keeps_timer: bool) -> Write:
        rules, last = self.rules, self.last
        transaction, stuck, unsaved = rules.transaction, rules.record.stuck, rules.record.take_unsaved()
        for name in unsaved.plans if last else unsaved.plans[self._first_branches :]:
            self._note_branch(name)
        if transaction.erased_at:
            encoded = self.layout.encode_afresh(transaction)
        else:
            encoded = self.layout.encode(transaction, unsaved.plans, unsaved.progress)
        owner, lane, due_at = self._ownership(now, node, keeps_timer)
        stuck_branch = next(iter(stuck.values())) if stuck else None
        if (tags := tags_of(rules.record, self._labels)) != self._tags:
            self._tags, self._tags_text = tags, join_tags(tags)
        old_tags = last.tags if last else ""
        row = Row(
            transaction.id,
            transaction.run,
            last.version + 1 if last else 1,
            transaction.mode,
            transaction.created_at,
            transaction.state.value,
            transaction.stuck,
            owner,
            lane,
            due_at,
            transaction.finished_at,
            self._hosts_text,
            cause_of(stuck_branch) if stuck_branch else None,
            encoded.row,
            self._tags_text,
        )
        alert = self._alert(stuck_branch) if transaction.stuck != bool(last and last.stuck) else None
        if not (alert or encoded.new_parts or encoded.drop_parts_before or transaction.locks):
            return Write(row, None, old_tags)
        is_end = transaction.finished_at is not None and last is not None and last.finished_at is None
        request_locks = transaction.locks if last is None and transaction.finished_at is None else []
        extras = Extras(encoded, request_locks, is_end and bool(transaction.locks), alert, now)
        is_needed = request_locks or extras.release_locks or not extras.has_only_locks
        return Write(row, extras if is_needed else None, old_tags)

    def _ownership(self, now: float, node: str, keeps_timer: bool) -> tuple[str | None, str, float]:
        """Returns the row's owner, lane and due time."""
        rules = self.rules
        if rules.record.in_flight:
            # With only other nodes' calls in flight, one of them is the owner: if it dies, the row is taken over.
            sender = None
            for branch in rules.record.in_flight.values():
                sender = branch.progress.sender
                if sender == node:
                    break
            self._owned_lane = self._owned_lane or name_lane(self.needs, ())
            return sender, self._owned_lane, now
        if rules.record.is_settled:
            return None, "", NEVER
        due_at = rules.wake_at() or NEVER
        if keeps_timer and due_at <= now + NEAR_SECONDS:
            due_at += _GRACE_SECONDS
        hosts = () if rules.deadline() else {_host_awaited(branch) for branch in rules.record.waiting.values()}
        # A sleep or a wait has no host, and its timer must fire although another branch's host is paused.
        return NOBODY, name_lane(self.needs, () if "" in hosts else hosts), due_at

    def _alert(self, stuck_branch: Branch | None) -> alerts.Alert:
        id = self.rules.transaction.id
        if stuck_branch:
            return alerts.Alert(
                "stuck", id, participant_of(stuck_branch), stuck_branch.name, stuck_branch.progress.last_error
            )
        return alerts.Alert("recovered", id, ((self.last and self.last.cause) or "").partition(" ")[0])

    def _note_branch(self, name: str) -> None:
        branch = self.rules.transaction.branches[name]
        # A witness takes no part in the transaction once it has answered.
        if name[0] != "@" or (name not in _CALLING_NO_HOST and (branch.progress.operation or not is_witness(name))):
            for url in branch.plan.urls:
                self._note_url(url)

    def _note_url(self, url: str) -> None:
        if not addresses.is_http(url) and url not in self.needs:
            self.needs.add(url)
            self._owned_lane = None
        host = addresses.host_of(url)
        if host not in self._hosts:
            self._hosts.add(host)
            if len((text := f"{self._hosts_text}{host} ").encode()) <= HOSTS_LENGTH:
                self._hosts_text = text


def _host_awaited(branch: Branch) -> str:
    return addresses.host_of(branch.plan.url_of(branch.progress.operation or ""))
