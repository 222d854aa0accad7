"""What this process has at each `local:` address."""

from functools import lru_cache
from typing import Any

from coordinator.local.saga import Saga
from coordinator.transports import Request
from tcc.participant import Participant
from tcc.protocol import check_name


@lru_cache(maxsize=4096)
def read_address(url: str) -> tuple[str, str, int]:
    """Returns the parts of `local:NAME`, `local:NAME/MEMBER`, or a task's `local:NAME/MEMBER?arguments=N`."""
    path, _, count = url.removeprefix("local:").partition("?arguments=")
    name, _, member = path.partition("/")
    return name, member, int(count) if count.isdecimal() else 1


class Registry:
    def __init__(self) -> None:
        self._targets: dict[str, Any] = {}

    def add(self, name: str, target: Any) -> None:
        address = target.address if isinstance(target, Saga) else check_name("a local name", name)
        known = self._targets.setdefault(address, target)
        is_same_saga = isinstance(known, Saga) and isinstance(target, Saga) and known.steps is target.steps
        if known is not target and not is_same_saga:
            raise ValueError(f"something else is already registered as {address!r}; define it once, and reuse it")

    def find(self, name: str) -> Any:
        if name in self._targets:
            return self._targets[name]
        # Looked for late, because decorators add steps to a saga that is registered already.
        for saga in [target for target in list(self._targets.values()) if isinstance(target, Saga)]:
            for definition in list(saga.steps.values()):
                if isinstance(definition.participant, Participant) and definition.participant.name == name:
                    return self._targets.setdefault(name, definition.participant)
        return None

    def participant_at(self, request: Request) -> tuple[Participant, str] | None:
        """Returns the `Participant` that a call goes to, if it goes to one, and the name of its handler."""
        name, member, _ = read_address(request.url)
        target = self.find(name)
        is_participant = isinstance(target, Participant) and not request.branch.plan.is_function
        return (target, member or request.operation) if is_participant else None

    def serves(self, url: str) -> bool:
        name, member, _ = read_address(url)
        target = self.find(name)
        if isinstance(target, Saga) and member:
            return member in target.steps and target.steps[member].function is not None
        return target is not None

    def has_saga_of(self, url: str) -> bool:
        return isinstance(self._targets.get(read_address(url)[0]), Saga)


def method_of(service: Any, name: str) -> Any:
    """Returns a public method of a machine's service, or None."""
    method = None if name.startswith("_") else getattr(service, name, None)
    return method if callable(method) else None
