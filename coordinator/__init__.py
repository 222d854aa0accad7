"""The coordinator: `create_app()` for a WSGI server, and `Coordinator` for use inside a program."""

from typing import TYPE_CHECKING

try:
    from tcc import lazy
except ImportError as error:
    error.add_note("Uninstalling tcc-toolkit-slim removes files that tcc-toolkit shares. Reinstall tcc-toolkit.")
    raise

if TYPE_CHECKING:
    from coordinator.local import Context, Coordinator, Saga, Sleep, Wait
    from coordinator.web.app import create_app

__all__ = ["Context", "Coordinator", "Saga", "Sleep", "Wait", "create_app"]

# Loaded on first use, so that the command line starts quickly.
_MODULES = dict.fromkeys(("Context", "Coordinator", "Saga", "Sleep", "Wait"), "local") | {"create_app": "web.app"}

if not TYPE_CHECKING:
    __getattr__ = lazy.exports(__name__, _MODULES)
