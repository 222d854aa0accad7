"""Lets the test kit skip the time in which every transaction only sleeps or waits for a timeout."""

from coordinator.core import waits
from coordinator.core.model import Transaction
from coordinator.service import queries
from coordinator.testing.stage import Stage
from tcc.client.exchange import Flow, Sleep
from tcc.client.operations import Operations

_SLACK_SECONDS = 2.0


def next_timer(stage: Stage) -> float | None:
    """Returns when the next sleep ends or wait times out, on the test's clock."""
    store = stage.nodes[0].store
    ends = [at for id in stage.store.unsettled_ids() for at in _timers(queries.load(store, id))]
    return min(ends) - stage.now() + stage.loop.time() if ends else None


def _timers(transaction: Transaction) -> list[float]:
    progresses = (branch.progress for branch in transaction.user_branches() if waits.is_open(branch))
    return [progress.next_at for progress in progresses if progress.next_at and not progress.stuck]


class SkippingOperations(Operations):
    """A client that follows a transaction sleeps through such time. Polling a week through would take minutes."""

    def __init__(self, stage: Stage, retry_for: float) -> None:
        super().__init__(stage.loop.time, retry_for)
        self._stage = stage

    def _pace(self, asked_at: float) -> Flow[None]:
        stage, survey = self._stage, self._stage.store.survey()
        idle_seconds = survey.due_at - stage.now()
        if survey.owned or idle_seconds < _SLACK_SECONDS or (at := next_timer(stage)) is None:
            yield from super()._pace(asked_at)
        else:
            stage.awaited_timer = max(stage.awaited_timer, at)
            yield Sleep(min(idle_seconds, self._time_left()))
