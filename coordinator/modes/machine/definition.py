"""A definition ready to run: names checked, expressions compiled."""

from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct

from coordinator.modes.machine.expressions import Expression
from coordinator.modes.machine.faults import Fault
from coordinator.modes.machine.templates import Template

_ANY_ERROR = frozenset({"java.lang.Throwable", "java.lang.Exception", "Throwable", "Exception"})
_NETWORK_ERRORS = frozenset({"java.io.IOException", "java.net.ConnectException", "java.net.SocketTimeoutException"})


class Kind(StrEnum):
    SERVICE = "ServiceTask"
    CHOICE = "Choice"
    TRIGGER = "CompensationTrigger"
    SUCCEED = "Succeed"
    FAIL = "Fail"
    SUB_MACHINE = "SubStateMachine"
    COMPENSATE_SUB_MACHINE = "CompensateSubMachine"
    WAIT = "Wait"


class Status(StrEnum):
    RUNNING = "RU"
    SUCCEEDED = "SU"
    FAILED = "FA"  # It failed with no effect.
    UNKNOWN = "UN"  # Unknown, or partly applied.


class Error(Struct, frozen=True, omit_defaults=True):
    """A task's error, which is an exception in Seata. It is stored with its branch."""

    code: str
    message: str
    network: bool = False  # The service itself did not answer.

    def is_one_of(self, names: tuple[str, ...]) -> bool:
        """Whether a name matches. One with no package matches in any package, which suits services not in Java."""
        for name in names:
            if name == self.code or name in _ANY_ERROR or (self.network and name in _NETWORK_ERRORS):
                return True
            if name.rpartition(".")[2] == self.code or self.code.rpartition(".")[2] == name:
                return True
        return False


@dataclass(frozen=True, slots=True)
class RetryRule:
    exceptions: tuple[str, ...]
    max_attempts: int
    interval: float
    backoff_rate: float

    def matches(self, error: Error) -> bool:
        return error.is_one_of(self.exceptions) if self.exceptions else error.network

    def delay(self, retries_made: int) -> float:
        return self.interval * self.backoff_rate * retries_made if retries_made else self.interval


@dataclass(frozen=True, slots=True)
class Loop:
    collection: Template
    parallel: int
    element_name: str
    index_name: str
    completion: Expression | None


@dataclass(slots=True)
class State:
    name: str
    kind: Kind | None  # None only in a definition with faults.
    next: str | None = None
    choices: list[tuple[Expression | None, str | None]] = field(default_factory=list)
    default: str | None = None
    error_code: str | None = None
    message: str | None = None
    service: str = ""
    method: str = ""
    machine: str = ""
    inputs: list[Template] = field(default_factory=list)
    outputs: dict[str, Template] = field(default_factory=dict)
    statuses: list[tuple[Expression | tuple[str, ...], Status]] = field(default_factory=list)
    retries: list[RetryRule] = field(default_factory=list)
    catches: list[tuple[tuple[str, ...], str | None]] = field(default_factory=list)
    compensation: str | None = None
    is_update: bool = False
    is_harmless: bool = False  # It declares that it changes nothing that matters. This is never assumed.
    is_async: bool = False
    loop: Loop | None = None
    timeout: float | None = None
    signal: str | None = None
    sleep: float | None = None
    continues: bool = False  # The timeout of its wait is no error.

    @property
    def call(self) -> tuple[str, str]:
        return self.service, self.method

    def exits(self) -> list[tuple[str, str]]:
        """(attribute, target) for each way in which the flow can leave."""
        exits = [("Next", self.next), *(("Choices", target) for _, target in self.choices), ("Default", self.default)]
        exits += [("Catch", target) for _, target in self.catches]
        return [(attribute, target) for attribute, target in exits if target is not None]


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    start: str
    states: dict[str, State]
    services: dict[str, str]
    recovers_forward: bool
    is_strict: bool  # See `instance.STRICT`.
    output_keys: frozenset[str]  # The context keys that its tasks write.
    ignored: list[Fault]  # The attributes that have no effect.
    before_compensable: set[str]  # The states after which a task with a compensation, or a sub-machine, may run.
    compensations: set[str]  # The states that some task names as its CompensateState.

    def sub_machines(self) -> set[str]:
        return {state.machine for state in self.states.values() if state.machine}
