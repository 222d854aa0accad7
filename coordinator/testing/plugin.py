"""The fixtures. pytest loads this module in every project that has the toolkit, so it imports next to nothing."""

from collections.abc import Callable, Iterator

import pytest

from coordinator import testing


@pytest.fixture
def tcc_coordinator() -> Iterator["testing.SimulatedCoordinator"]:
    """A coordinator with a fake clock: the client's methods, and `mount`, `fail`, `advance` and `drain`."""
    with testing.SimulatedCoordinator() as coordinator:
        yield coordinator


@pytest.fixture
def tcc_explore() -> Callable[..., int]:
    """`explore(scenario, invariant)`: runs a transaction under every fault and every pair of faults."""
    return testing.explore
