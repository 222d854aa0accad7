"""Every route of our own API."""

from coordinator.api import (
    erasure,
    events,
    health,
    jobs,
    machines,
    operations,
    reconcile,
    signals,
    tokens,
    transactions,
)
from coordinator.api.routing import Route, Router

_PARTS = (transactions, signals, machines, operations, reconcile, erasure, events, tokens, jobs, health)
ROUTES: list[Route] = [route for part in _PARTS for route in part.ROUTES]
router = Router(ROUTES)
