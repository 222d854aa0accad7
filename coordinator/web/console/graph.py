"""Lays a transaction's branches out from left to right: each after its parent, or the steps that it follows.

A loop is one node, whatever the number of its elements.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from coordinator.core import signals, waits
from coordinator.core.model import Branch, Transaction
from coordinator.core.transitions import BranchState

NODE_WIDTH, NODE_HEIGHT = 184, 48
COLUMN_GAP, ROW_GAP = 48, 14
START_WIDTH = 20
MARGIN = 4


class Node(NamedTuple):
    x: int
    y: int
    position: int  # Among the branches shown.
    branch: Branch
    caption: str
    is_stuck: bool


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[str]  # SVG paths.
    width: int
    height: int


def lay_out(transaction: Transaction, shown: Sequence[str]) -> Graph:
    branches = transaction.branches
    elements: dict[str | None, list[Branch]] = {name: [] for name in branches if branches[name].plan.for_each}
    for branch in branches.values():
        if branch.plan.parent in elements:
            elements[branch.plan.parent].append(branch)
    positions = {name: position for position, name in enumerate(shown) if branches[name].plan.parent not in elements}
    sources = {
        name: [one for one in (branches[name].plan.parent or "", *branches[name].plan.after) if one in positions]
        for name in positions
    }
    columns: dict[str, int] = {}
    for name in TopologicalSorter(sources).static_order():
        columns[name] = max((columns[source] + 1 for source in sources[name]), default=0)
    nodes: dict[str, Node] = {}
    free_y: defaultdict[int, int] = defaultdict(lambda: MARGIN)
    for column in range(max(columns.values(), default=0) + 1):
        names = [name for name in positions if columns[name] == column]
        beside = {name: min((nodes[source].y for source in sources[name]), default=0) for name in names}
        for name in sorted(names, key=beside.__getitem__):
            x, y = START_WIDTH + COLUMN_GAP + column * (NODE_WIDTH + COLUMN_GAP), max(free_y[column], beside[name])
            branch, own = branches[name], elements.get(name, [])
            is_stuck = any(one.progress.stuck for one in (branch, *own))
            nodes[name] = Node(x, y, positions[name], branch, _caption(branch, own, is_stuck), is_stuck)
            free_y[column] = y + NODE_HEIGHT + ROW_GAP
    edges = [
        _edge(*start, node)
        for name, node in nodes.items()
        for start in [(nodes[one].x + NODE_WIDTH, nodes[one].y) for one in sources[name]] or [(START_WIDTH, MARGIN)]
    ]
    width = max((node.x for node in nodes.values()), default=0) + NODE_WIDTH + MARGIN
    return Graph(list(nodes.values()), edges, width, max(free_y.values(), default=0) - ROW_GAP + MARGIN)


def _caption(branch: Branch, elements: list[Branch], is_stuck: bool) -> str:
    plan, progress = branch.plan, branch.progress
    words = progress.state.value
    if waits.is_open(branch):
        words = "waits for a signal" if plan.signal else "sleeps"
    elif plan.signal and (progress.result == signals.TIMED_OUT or progress.error_code == "timeout"):
        words = "timed out"
    elif elements:
        states = Counter(one.progress.state for one in elements)
        counted = BranchState.COMPENSATED if states[BranchState.COMPENSATED] else BranchState.DONE
        words = f"{states[counted]:,} of {len(elements):,} {counted}"
    return ", ".join([words, *(["stuck"] if is_stuck else ()), *(["pivot"] if plan.pivot else ())])


def _edge(x: int, y: int, target: Node) -> str:
    from_y, to_y, bend = y + NODE_HEIGHT // 2, target.y + NODE_HEIGHT // 2, target.x - COLUMN_GAP // 2
    return f"M{x},{from_y}H{target.x - COLUMN_GAP}C{bend},{from_y} {bend},{to_y} {target.x - 2},{to_y}"
