"""Measured values, their ratios and their targets."""

import math
import statistics
from dataclasses import dataclass, replace
from typing import NamedTuple


class WrongResult(Exception):
    """A system did not do the work that it was being timed on."""


class Round(NamedTuple):
    """One spell of load. Latencies are known only where each request was timed."""

    count: int
    seconds: float
    median_ms: float | None = None
    p99_ms: float | None = None

    @classmethod
    def timed(cls, latencies, seconds):
        return cls(len(latencies), seconds, statistics.median(latencies) * 1000, percentile(latencies, 99) * 1000)

    @property
    def rate(self):
        return self.count / self.seconds


@dataclass(frozen=True)
class Figure:
    """One sample for each round. Its median is what counts against a target."""

    name: str
    unit: str
    samples: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self):
        return statistics.median(self.samples)

    @property
    def met(self):
        """None if there is no target."""
        if self.at_least is not None:
            return self.median >= self.at_least
        return None if self.at_most is None else self.median <= self.at_most

    def over(self, other, name=None, **target):
        """The ratio within each round, so that a slow spell of the machine falls on both sides."""
        assert self.unit == other.unit, f"{self.unit} over {other.unit}"
        samples = [ours / theirs for ours, theirs in zip(self.samples, other.samples, strict=True)]
        return Figure(name or f"{self.name} ÷ {other.name}", "×", samples, **target)

    def per(self, count, what):
        return replace(self, name=f"{self.name}, per {what}", samples=[sample / count for sample in self.samples])


def percentile(values, percent):
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def take_turns(measures, rounds):
    """Calls each measure once a round, forwards and backwards in turn. Returns the results of each, in order."""
    results = [[] for _ in measures]
    order = list(range(len(measures)))
    for _ in range(rounds):
        for position in order:
            results[position].append(measures[position]())
        order.reverse()
    return results
