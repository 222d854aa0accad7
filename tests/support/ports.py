"""Loopback ports for servers that are told where to listen."""

import itertools
import os
import random
import socket

# Below the ports that the system hands out by itself: any listener or connection could take one of those between the
# choice and the server's start, or while it is stopped. Each pytest worker has a range of its own.
_FIRST, _RANGES, _PORTS_IN_RANGE = 16_000, 16, 1000
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw-1").removeprefix("gw")) + 1
_numbers = itertools.count(random.SystemRandom().randrange(_PORTS_IN_RANGE))  # Two runs may share the machine.


def free_port():
    """One that nothing listens on, and that this process has not been given lately."""
    for number in itertools.islice(_numbers, _PORTS_IN_RANGE):
        port = _FIRST + _worker % _RANGES * _PORTS_IN_RANGE + number % _PORTS_IN_RANGE
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise RuntimeError("no port is free")
