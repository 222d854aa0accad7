"""Every route of the API."""

from importlib import import_module
from importlib.util import find_spec

from coordinator.web.api import health, transactions
from coordinator.web.routing import Route

ROUTES: list[Route] = [*transactions.ROUTES, *health.ROUTES]
for _name in ("api.machines", "api.operations", "api.events", "dtm"):
    if find_spec(f"coordinator.web.{_name}"):
        ROUTES += import_module(f"coordinator.web.{_name}").ROUTES
