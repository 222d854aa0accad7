"""The states of a transaction and of a branch, and the moves between them. The manual's diagrams come from here."""

from enum import StrEnum

from tcc.protocol import ACTION, CANCEL, COMPENSATE, CONFIRM, TRY, Outcome
from tcc.questions import ROWS


class State(StrEnum):
    RUNNING = "running"
    COMMITTING = "committing"
    COMMITTED = "committed"
    ABORTING = "aborting"
    ABORTED = "aborted"


class BranchState(StrEnum):
    WAITING = "waiting"
    TRYING = "trying"
    TRIED = "tried"
    RUNNING = "running"
    DONE = "done"
    REFUSED = "refused"
    UNKNOWN = "unknown"
    CONFIRMING = "confirming"
    CONFIRMED = "confirmed"
    CANCELLING = "cancelling"
    CANCELLED = "cancelled"
    COMPENSATING = "compensating"
    COMPENSATED = "compensated"
    RESOLVED = "resolved"
    SKIPPED = "skipped"


FINISHED = frozenset({State.COMMITTED, State.ABORTED})
UNFINISHED = (State.RUNNING, State.COMMITTING, State.ABORTING)
COMMIT_DECIDED = frozenset({State.COMMITTING, State.COMMITTED})
ABORT_DECIDED = frozenset({State.ABORTING, State.ABORTED})

COMMIT, ABORT, FINISH = "commit", "abort", "finish"

# Nothing leads back to `running`, or from one decision to the other.
TRANSACTION: dict[tuple[State, str], State] = {
    (State.RUNNING, COMMIT): State.COMMITTING,
    (State.RUNNING, ABORT): State.ABORTING,
    (State.COMMITTING, FINISH): State.COMMITTED,
    (State.ABORTING, FINISH): State.ABORTED,
}

# A branch moves when an operation begins, when one ends with an outcome, and on these:
WITHDRAW = "withdraw"  # The abort came before the first call.
RESOLVE = "resolve"  # A person settled the branch by hand.
FOUND_DONE = "found done"  # During the abort, a try or action that was in doubt turned out to be done.
SKIP = "skip"  # The step's `when` gave false.
UNWOUND = "elements compensated"  # Of a step with `for_each`, which makes no call itself.
NOTIFY, LOCK, RECOVER = "notify", "lock", "recover"  # The coordinator's own operations.

_S = BranchState
Table = dict[tuple[BranchState, str], BranchState]

TCC_BRANCH: Table = {
    (_S.WAITING, TRY): _S.TRYING,
    (_S.TRYING, WITHDRAW): _S.WAITING,
    (_S.TRYING, Outcome.DONE): _S.TRIED,
    (_S.TRYING, Outcome.REFUSED): _S.REFUSED,
    (_S.TRYING, Outcome.UNKNOWN): _S.UNKNOWN,
    (_S.REFUSED, Outcome.UNKNOWN): _S.UNKNOWN,  # An earlier call went unanswered, and nothing can undo it.
    (_S.TRIED, CONFIRM): _S.CONFIRMING,
    (_S.CONFIRMING, Outcome.DONE): _S.CONFIRMED,
    (_S.CONFIRMING, RESOLVE): _S.RESOLVED,
    (_S.TRIED, CANCEL): _S.CANCELLING,
    (_S.REFUSED, CANCEL): _S.CANCELLING,
    (_S.UNKNOWN, CANCEL): _S.CANCELLING,
    (_S.CANCELLING, Outcome.DONE): _S.CANCELLED,
    (_S.CANCELLING, RESOLVE): _S.RESOLVED,
    (_S.CANCELLING, FOUND_DONE): _S.TRIED,
    (_S.CANCELLING, Outcome.REFUSED): _S.REFUSED,
}

SAGA_STEP: Table = {
    (_S.WAITING, ACTION): _S.RUNNING,
    (_S.WAITING, SKIP): _S.SKIPPED,
    (_S.RUNNING, WITHDRAW): _S.WAITING,
    (_S.RUNNING, Outcome.DONE): _S.DONE,
    (_S.RUNNING, Outcome.REFUSED): _S.REFUSED,
    (_S.RUNNING, Outcome.UNKNOWN): _S.UNKNOWN,
    (_S.RUNNING, RESOLVE): _S.RESOLVED,
    (_S.REFUSED, Outcome.UNKNOWN): _S.UNKNOWN,
    # A step that failed is asked again when the saga can only go forward. So is a task that its result fails.
    (_S.REFUSED, ACTION): _S.RUNNING,
    (_S.UNKNOWN, ACTION): _S.RUNNING,
    (_S.DONE, ACTION): _S.RUNNING,
    (_S.DONE, COMPENSATE): _S.COMPENSATING,
    (_S.REFUSED, COMPENSATE): _S.COMPENSATING,
    (_S.UNKNOWN, COMPENSATE): _S.COMPENSATING,
    (_S.COMPENSATING, Outcome.DONE): _S.COMPENSATED,
    (_S.COMPENSATING, RESOLVE): _S.RESOLVED,
    (_S.COMPENSATING, FOUND_DONE): _S.DONE,
    (_S.COMPENSATING, Outcome.REFUSED): _S.REFUSED,
    (_S.COMPENSATING, Outcome.UNKNOWN): _S.UNKNOWN,
    (_S.RUNNING, UNWOUND): _S.COMPENSATED,
    (_S.DONE, UNWOUND): _S.COMPENSATED,
}

# The coordinator's own calls. Locks, and an ending that needs a person, stay `waiting` until they are done.
_OWN_CALLS: Table = {
    (_S.WAITING, NOTIFY): _S.RUNNING,
    (_S.WAITING, LOCK): _S.WAITING,
    (_S.WAITING, RECOVER): _S.WAITING,
    (_S.WAITING, ROWS): _S.WAITING,
    (_S.DONE, ROWS): _S.WAITING,
    (_S.WAITING, WITHDRAW): _S.WAITING,
    (_S.WAITING, Outcome.DONE): _S.DONE,
}

BRANCH = TCC_BRANCH | SAGA_STEP | _OWN_CALLS
CALLING = frozenset({_S.TRYING, _S.RUNNING})
UNDOING = frozenset({_S.CANCELLING, _S.COMPENSATING})
