"""A contender is one way of putting load on one system, with the witnesses that check its work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tests.benchmarks.figures import Round, WrongResult


class Witness(NamedTuple):
    """A counter kept apart from the replies, which has to grow by `each` for every transaction that was counted."""

    what: str
    read: Callable[[], int]
    each: int = 1
    exact: bool = True


@dataclass(frozen=True)
class Contender:
    name: str
    drive: Callable[[float], Round]  # Takes the seconds for which callers go on starting transactions.
    witnesses: Sequence[Witness] = ()

    def measure(self, seconds):
        before = [witness.read() for witness in self.witnesses]
        try:
            result = self.drive(seconds)
            for witness, earlier in zip(self.witnesses, before, strict=True):
                grown, expected = witness.read() - earlier, result.count * witness.each
                if grown < expected or (witness.exact and grown > expected):
                    raise WrongResult(f"{grown} {witness.what}, where the replies call for {expected}")
        except WrongResult as error:
            raise WrongResult(f"{self.name}: {error}") from None
        return result
