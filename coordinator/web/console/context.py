"""How a page reaches the coordinator that serves it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import flask

from coordinator.background import call_on_loop
from coordinator.engine.engine import Engine
from coordinator.runtime import Runtime
from coordinator.settings import Settings
from coordinator.store.interface import Store

T = TypeVar("T")

EXTENSION = "tcc.console"


@dataclass
class Console:
    settings: Settings
    runtime: Callable[[], Runtime]
    key: str | None = None  # Signs sessions. Read from the store at its first use.


def console() -> Console:
    found: Console = flask.current_app.extensions[EXTENSION]
    return found


def engine() -> Engine:
    """Returns the engine as the visitor may use it."""
    found: Engine = flask.g.engine
    return found


def store() -> Store:
    """Returns what the visitor may see of the store."""
    return engine().store


def now() -> float:
    return console().runtime().engine.clock.now()


def call(use_case: Callable[[Engine], Awaitable[T]]) -> T:
    """Runs a use case on the engine's loop, and waits for it."""
    visitors = engine()
    return call_on_loop(console().runtime(), lambda _: use_case(visitors))
