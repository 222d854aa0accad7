"""A machine as a graph."""

from msgspec import Struct

from coordinator.modes.machine.definition import Kind, Machine

_SHAPES = {
    Kind.CHOICE: "{%s}",
    Kind.SUCCEED: "([%s])",
    Kind.FAIL: "([%s])",
    Kind.SUB_MACHINE: "[[%s]]",
    Kind.WAIT: "[/%s/]",
}


class Edge(Struct, frozen=True):
    source: str
    target: str
    kind: str  # next, choice, default, catch or compensate
    label: str


def edges(machine: Machine) -> list[Edge]:
    """List the edges, except those to missing states, so that a definition with faults can be drawn too."""
    found = []
    for state in machine.states.values():
        leaving = [(state.next, "next", "")]
        choices = [(test, target) for test, target in state.choices if test or target != state.default]
        leaving += [(target, "choice", test.text if test else "?") for test, target in choices]
        leaving += [(state.default, "default", "default")]
        leaving += [
            (target, "catch", ", ".join(n.rpartition(".")[2] for n in names)) for names, target in state.catches
        ]
        leaving += [(state.compensation, "compensate", "compensate")]
        found += [Edge(state.name, to, kind, label) for to, kind, label in leaving if to and to in machine.states]
    return found


def mermaid(machine: Machine) -> str:
    ids = {name: f"s{number}" for number, name in enumerate(machine.states)}
    lines = ["flowchart TD"]
    for name, state in machine.states.items():
        lines.append(ids[name] + _SHAPES.get(state.kind or Kind.SERVICE, "[%s]") % _mermaid_text(name))
    lines.append(f"start((start)) --> {ids[machine.start]}")
    for edge in edges(machine):
        arrow = "-.->" if edge.kind in ("catch", "compensate") else "-->"
        label = f"|{_mermaid_text(edge.label)}|" if edge.label else ""
        lines.append(f"{ids[edge.source]} {arrow}{label} {ids[edge.target]}")
    return "\n    ".join(lines)


def _mermaid_text(text: str) -> str:
    return '"' + "".join(f"#{ord(c)};" if c in '"#&<>|`%' or not c.isprintable() else c for c in text) + '"'
