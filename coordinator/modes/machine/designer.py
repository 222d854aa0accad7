"""Converts the older export of Seata's designer (`nodes` and `edges`) to the standard form, and keeps its layout."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from coordinator.modes.machine.faults import Fault, InvalidMachine

_TASKS = ("ServiceTask", "ScriptTask", "SubStateMachine")
_MAX_NODES = 2000


class _Node(Struct, rename="camel"):
    id: str
    state_type: str
    state_id: str = ""
    state_props: dict[str, Any] | None = None
    label: str | None = None
    x: float = 0
    y: float = 0
    size: str = ""

    def extent(self) -> tuple[float, float]:
        match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\*(\d{1,6}(?:\.\d+)?)", self.size)
        return (float(match[1]), float(match[2])) if match else (110, 48)

    def style(self) -> dict[str, Any]:
        width, height = self.extent()
        bounds = {"x": self.x - width / 2, "y": self.y - height / 2, "width": width, "height": height}
        return {"bounds": {key: round(value) for key, value in bounds.items()}}

    def overlaps(self, other: "_Node") -> bool:
        (width, height), (other_width, other_height) = self.extent(), other.extent()
        return abs(self.x - other.x) * 2 < width + other_width and abs(self.y - other.y) * 2 < height + other_height


class _Edge(Struct, rename="camel"):
    source: str
    target: str
    state_props: dict[str, Any] | None = None


class _Drawing(Struct):
    nodes: list[_Node]
    edges: list[_Edge] = []


def convert(export: dict[str, Any]) -> dict[str, Any]:
    try:
        drawing = msgspec.convert(export, _Drawing, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidMachine([Fault(None, None, f"not an export of Seata's designer: {error}")]) from None
    if len(drawing.nodes) > _MAX_NODES:
        raise InvalidMachine([Fault(None, "nodes", f"a drawing may have at most {_MAX_NODES} nodes")])
    services = {"Services": export["Services"]} if "Services" in export else {}
    return _Conversion(drawing).result() | services


class _Conversion:
    def __init__(self, drawing: _Drawing) -> None:
        self._nodes = {node.id: node for node in drawing.nodes}
        self._machine: dict[str, Any] = {}
        self._states: dict[str, dict[str, Any]] = {}
        self._faults: list[Fault] = []
        self._linked: set[tuple[str, str]] = set()
        for node in drawing.nodes:
            self._add_node(node)
        catches = [node for node in drawing.nodes if node.state_type == "Catch"]
        self._caught = {catch.id: self._task_under(catch) for catch in catches}
        for edge in drawing.edges:
            if edge.source in self._nodes and edge.target in self._nodes:
                self._add_edge(self._nodes[edge.source], self._nodes[edge.target], edge.state_props or {})
            else:
                self._faults.append(Fault(None, "edges", f"the edge {edge.source} → {edge.target} has a loose end"))

    def result(self) -> dict[str, Any]:
        if self._faults:
            raise InvalidMachine(self._faults)
        return self._machine | {"States": self._states}

    def _add_node(self, node: _Node) -> None:
        attributes = node.state_props or {}
        if node.state_type == "Start":
            top = attributes.get("StateMachine")
            self._machine |= (top if isinstance(top, dict) else {}) | {"style": node.style()}
        elif node.state_type != "Catch":
            if node.state_id in self._states:
                self._faults.append(Fault(node.state_id, "stateId", "two nodes have this name"))
            kind = "ServiceTask" if node.state_type == "Compensation" else node.state_type
            comment = {"Comment": node.label} if node.label else {}
            drawn = {key: value for key, value in attributes.items() if key not in ("Type", "Choices", "Catch")}
            self._states[node.state_id] = {"Type": kind} | comment | drawn | {"style": node.style()}

    def _task_under(self, catch: _Node) -> dict[str, Any]:
        for node in self._nodes.values():
            if node.state_type in _TASKS and node.overlaps(catch):
                self._states[node.state_id]["catch"] = {"style": catch.style()}
                return self._states[node.state_id]
        self._faults.append(Fault(catch.state_id, None, "a Catch node must overlap the task that it belongs to"))
        return {}

    def _add_edge(self, source: _Node, target: _Node, attributes: dict[str, Any]) -> None:
        name = target.state_id
        if source.state_type == "Start":
            self._link(source, self._machine, "StartState", name)
        elif source.state_type == "Catch":
            rule = {"Exceptions": attributes.get("Exceptions"), "Next": name}
            self._caught[source.id].setdefault("Catch", []).append(rule)
        elif source.state_type == "Choice" and attributes.get("Default") not in (True, "true"):
            choice = {"Expression": attributes.get("Expression"), "Next": name}
            self._states[source.state_id].setdefault("Choices", []).append(choice)
        elif source.state_type == "Choice":
            self._link(source, self._states[source.state_id], "Default", name)
        else:
            undoes = source.state_type in _TASKS and target.state_type in ("Compensation", "CompensateSubMachine")
            self._link(source, self._states[source.state_id], "CompensateState" if undoes else "Next", name)

    def _link(self, source: _Node, attributes: dict[str, Any], key: str, target: str) -> None:
        if (source.id, key) in self._linked and attributes[key] != target:
            self._faults.append(Fault(source.state_id, key, f"edges lead to both {attributes[key]!r} and {target!r}"))
        self._linked.add((source.id, key))
        attributes[key] = target
