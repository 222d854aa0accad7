"""An instance's path as marks on the drawing of each machine that it entered."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from coordinator.core.transitions import BranchState
from coordinator.core.views import BranchDetail
from tcc.protocol import COMPENSATE

PathEntry = dict[str, Any]  # An entry of `machine.path`.

# Worst first: a state that was entered several times shows the worst that happened there.
_TONES = {
    "failing": "bad",
    "to compensate": "warn",
    "resolved": "warn",
    "compensated": "warn",
    "unknown": "warn",
    "failed": "bad",
    "waiting": "busy",
    "running": "busy",
    "done": "good",
    "reached": None,
}
_TASK_WORDS = {"UN": "unknown", "FA": "failed", "RU": "running", "SU": "done"}
_COMPENSATION_WORDS = {"UN": "failing", "RU": "running", "SU": "done"}
_UNFINISHED = ("failing", "running", "waiting")


class Mark(Struct):
    word: str
    tone: str | None
    count: int
    error: str | None  # Why it failed. This stays when the word has moved on to its compensation.


class Marking(Struct):
    marks: dict[str, Mark]
    taken: dict[str, list[str]]  # For each state, the attributes of the edges taken, such as `Catch.1`.
    focus: str  # The state to show first.


def marking(path: list[PathEntry], branches: Iterable[BranchDetail]) -> Marking:
    """`path` holds the entries of one machine."""
    called, resolved = _compensations(branches)
    words: defaultdict[str, list[str]] = defaultdict(list)
    errors: dict[str, str] = {}
    taken: defaultdict[str, set[str]] = defaultdict(set)
    for step in path:
        name, is_called, is_resolved = step["state"], step["branch"] in called, step["branch"] in resolved
        words[name].append(_word(step, is_called, is_resolved))
        if step["error"] or step["status"] in ("FA", "UN"):
            errors[name] = step["error"] or _TASK_WORDS[step["status"]]
        if step["exit"]:
            taken[name].add(step["exit"])
        if is_called and step["compensation_state"] and step["compensation_status"]:
            taken[name].add("CompensateState")
            word = "resolved" if is_resolved else _COMPENSATION_WORDS[step["compensation_status"]]
            words[step["compensation_state"]].append(word)
    marks = {}
    for name, found in words.items():
        word, error = next(word for word in _TONES if word in found), errors.get(name)
        marks[name] = Mark(word, _TONES[word], len(found), None if error == word else error)
    unfinished = [name for name, mark in marks.items() if mark.word in _UNFINISHED]
    focus = [path[-1]["state"], *errors, *unfinished][-1]
    return Marking(marks, {name: sorted(fields) for name, fields in taken.items()}, focus)


def _compensations(branches: Iterable[BranchDetail]) -> tuple[set[str], set[str]]:
    """Returns the tasks whose compensation has been called, and those that a person has resolved."""
    called: set[str] = set()
    resolved: set[str] = set()
    for branch in branches:
        parts = branch.name.split(".")  # A task of a sub-machine counts for the states around it too.
        names = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
        is_in_flight = branch.operation == COMPENSATE and not branch.needs_operator
        if is_in_flight or any(attempt.operation == COMPENSATE for attempt in branch.history):
            called.update(names)
        if branch.state is BranchState.RESOLVED:
            resolved.update(names)
    return called, resolved


def _word(step: PathEntry, is_called: bool, is_resolved: bool) -> str:
    status, compensation = step["status"], step["compensation_status"]
    if compensation == "SU":
        return "resolved" if is_resolved else "compensated"
    if compensation is not None and (is_called or status != "FA"):
        return "to compensate"
    if status == "RU" and step["type"] == "Wait":
        return "waiting"
    if status is None:
        return "failed" if step["error"] else "reached"
    return _TASK_WORDS[status]
