"""Which of a transaction's calls an action is about. A filter chooses transactions, which may have other calls too."""

from typing import NamedTuple

from coordinator import addresses
from coordinator.core.model import Branch
from coordinator.service.operations.commands import Selection
from coordinator.service.search import Search
from coordinator.store import causes
from coordinator.store.causes import name_cause


class Scope(NamedTuple):
    cause: str | None
    participants: frozenset[str]  # A call must go to each of them, so two different ones leave nothing.
    branch: str | None
    stuck: bool | None

    @classmethod
    def of(cls, selection: Selection, branch: str | None = None, participant: str | None = None) -> "Scope":
        calls, chosen = selection.calls or Search(), selection.filter or Search()
        cause, participants = calls.cause or chosen.cause, {calls.participant or chosen.participant, participant}
        stuck = chosen.stuck if calls.stuck is None else calls.stuck
        host, _, rest = (cause or "").partition(" ")
        if rest.startswith(f"{causes.RESUME} "):  # The whole transaction waits, so no call has this cause.
            cause, participants = None, participants | ({host} - {causes.COORDINATOR})
        return cls(cause, frozenset(filter(None, participants)), branch, stuck)

    @property
    def is_narrow(self) -> bool:
        return bool(self.cause or self.participants or self.branch)

    def has_call(self, branch: Branch) -> bool:
        """Whether the branch has a call under way that is in scope."""
        return branch.progress.operation is not None and self._has(branch, {causes.participant_of(branch)})

    def has_plan(self, branch: Branch) -> bool:
        """Whether the branch is in scope for a repair, which also covers calls that are yet to be made."""
        return self._has(branch, set(map(addresses.host_of, branch.plan.urls)))

    def _has(self, branch: Branch, hosts: set[str]) -> bool:
        has_cause = self.cause is None or (branch.progress.stuck and self.cause in _causes_of(branch))
        names = hosts | {host.rpartition(":")[0] for host in hosts}  # With and without the port.
        return has_cause and self.participants <= names and self.branch in (None, branch.name)


def _causes_of(branch: Branch) -> tuple[str, str]:
    """Returns the branch's cause, and the form that an earlier version stored: the error's first words."""
    progress = branch.progress
    first_words = (progress.last_error or "unknown").partition(":")[0]
    return causes.cause_of(branch), name_cause(causes.participant_of(branch), progress.operation, first_words)
