"""Python's cycle collector, in a process that serves the coordinator."""

import gc

_THRESHOLD = 20_000


def collect_garbage_less_often() -> None:
    """With Python's defaults the collector takes a tenth of the time, to scan modules and running transactions."""
    if 0 < gc.get_threshold()[0] < _THRESHOLD:  # The program may have gone further itself. Zero turns it off.
        gc.freeze()
        gc.set_threshold(_THRESHOLD, 20, 20)
