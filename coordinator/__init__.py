"""The coordinator: `create_app()` for a WSGI server, and `Coordinator` for use inside a program."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coordinator.local import Coordinator, Saga
    from coordinator.web.app import create_app

__all__ = ["Coordinator", "Saga", "create_app"]

# Loaded on first use, so that the command line starts quickly.
_MODULES = {"Coordinator": "coordinator.local", "Saga": "coordinator.local", "create_app": "coordinator.web.app"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'coordinator' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
