"""What is wrong with a definition."""

from msgspec import Struct


class Fault(Struct, frozen=True):
    state: str | None
    field: str | None
    message: str

    def __str__(self) -> str:
        place = [f"state {self.state!r}"] if self.state is not None else []
        place += [self.field] if self.field else []
        return f"{', '.join(place)}: {self.message}" if place else self.message


class InvalidMachine(ValueError):
    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(map(str, self.faults))
