"""What can happen to a call. Applying an event twice does no harm, since the engine does that after a lost commit."""

from enum import Enum, StrEnum, auto

from msgspec import Raw, Struct

from coordinator.core.model import ABSENT, Changes, Progress
from tcc.protocol import RECEIPT_HEADER, Outcome


class ErrorKind(StrEnum):
    """Why a call's outcome is unknown."""

    NETWORK = auto()  # Nothing answered, or only a gateway did.
    SHORTAGE = auto()  # This process ran out of descriptors or ports. The call is deferred, so no rule sees this.
    DENIED = auto()  # The call was turned away before any work: no such route, no access, or too many calls.
    SERVER = auto()  # The participant failed.
    UNEXPECTED = auto()  # The answer means nothing in the protocol, or cannot be believed.
    COORDINATOR = auto()  # The coordinator that sent the call stopped or froze. That uses up no attempt.
    RAISED = auto()  # Python code with no barrier raised an exception.
    BAD_RESULT = auto()  # Python code with no barrier ran to its end, but its values cannot be stored.
    OTHER_CODE = auto()  # The function was not called, because its saga has changed since the run began.


class Source(Enum):
    """Who gave a reply."""

    CALL = auto()
    COMPLETE = auto()  # A person or a webhook, in the participant's place.
    RESOLVE = auto()  # A person, who has settled the branch by hand.


class Reply(Struct, omit_defaults=True):
    """A call's answer, or the lack of one."""

    outcome: Outcome
    status: int | None = None  # Only to be shown.
    result: Raw = ABSENT
    label: str = ""  # A few words by which stuck work is grouped, such as "timeout". Never a participant's own text.
    message: str = ""  # Cleaned and capped.
    code: str | None = None
    details: Raw = ABSENT  # Of a refusal. They are for the caller, and never a part of `text`.
    error: ErrorKind | None = None
    retry_after: float | None = None
    children: tuple[str, ...] = ()
    changes: Changes | None = None  # What a function did to its saga's context.
    sent: bool = True  # False when the participant certainly never saw the call.
    lost: bool = False  # The participant's own answer is missing, so the call may still take effect.
    permanent: bool = False  # Waiting will not help: a person has to look.
    has_receipt: bool = False
    lacks_receipt: bool = False  # A 2xx with no receipt, from a participant that could have given one.
    accepted: bool = False  # A foreign API accepted the call, so a refusal is the outcome of work that it began.
    source: Source = Source.CALL
    duration: float = 0.0

    @property
    def text(self) -> str:
        return ": ".join(filter(None, (self.label, self.message))) or self.outcome.value

    @property
    def excerpt(self) -> str:
        """Returns the text that a branch's history keeps beside the status."""
        return self.message if self.status or self.outcome is Outcome.DONE else self.text

    @property
    def may_have_acted(self) -> bool:
        is_turned_away = self.outcome is Outcome.REFUSED or self.error is ErrorKind.DENIED
        return self.sent and (self.lost or not is_turned_away)

    def as_believed(self, progress: Progress) -> "Reply":
        """Returns an unknown outcome in place of a success that lacks the receipt which its branch is known to give."""
        if not (self.lacks_receipt and progress.gives_receipts):
            return self
        doubted = untrusted(self.status, f"the reply has no {RECEIPT_HEADER}, unlike earlier ones")
        doubted.duration = self.duration
        return doubted


def untrusted(status: int | None, why: str) -> Reply:
    message = f"{why}, so something else may have answered; check the address and any proxy"
    return Reply(
        Outcome.UNKNOWN, status, label=f"HTTP {status}", message=message, error=ErrorKind.UNEXPECTED, lost=True
    )


def no_answer(label: str, message: str, *, sent: bool = True, permanent: bool = False) -> Reply:
    """Returns the reply for a call that got no answer."""
    kind = ErrorKind.NETWORK
    return Reply(Outcome.UNKNOWN, label=label, message=message, error=kind, sent=sent, lost=sent, permanent=permanent)


class Replied(Struct):
    branch: str
    operation: str
    attempt: int | None  # None answers whichever attempt is the latest.
    reply: Reply


class Lost(Struct):
    """The coordinator that had this call in flight is gone."""

    branch: str
    attempt: int


class Deferred(Struct):
    """The call was not sent, through no fault of the participant."""

    branch: str
    attempt: int
    delay: float
    is_our_delay: bool = True  # False when an operator has paused the host.


class Queued(Struct):
    """A broker has the call. Its reply may reach any coordinator."""

    branch: str
    attempt: int


class Woken(Struct):
    """What the transaction waited for may be there now: a host is back, or a lock is free."""


class Granted(Struct):
    """The store has given this run its locks, without being asked."""

    run: str


class Stalled(Struct):
    """During this time the transaction waited for the coordinator: in a queue, or while the store was down."""

    since: float
    until: float


Event = Replied | Lost | Deferred | Queued | Woken | Granted | Stalled
