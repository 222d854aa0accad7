"""Transactions as tables for people."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from coordinator.cli.remote import printable
from tcc import exact_json

View = dict[str, Any]

JSON_SHOWN = 2000
_PIPE_WIDTH = 100_000  # In a pipe, a row stays on one line for grep.
_STYLES = {
    **dict.fromkeys(("committed", "confirmed", "done", "changed"), "green"),
    **dict.fromkeys(("aborting", "aborted", "refused", "unknown", "pending"), "yellow"),
}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. The first column is never wrapped, so that it can be copied."""
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for position, heading in enumerate(headings):
        table.add_column(heading.upper(), overflow="fold", no_wrap=not position)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell or "")) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def coloured(word: str, is_stuck: bool = False) -> Text:
    return Text(f"{word}, stuck", "bold red") if is_stuck else Text(word, _STYLES.get(word, ""))


def print_list(summaries: list[View]) -> None:
    print_table(
        ("id", "mode", "state", "started (UTC)", "detail"),
        ((one["id"], one["mode"], _state(one), _time(one["created_at"]), _detail(one)) for one in summaries),
    )


def print_transaction(view: View) -> None:
    print_table(("", ""), (fact for fact in _facts(view) if fact[1]))
    branches = [
        *view["branches"],
        *view.get("questions", ()),
        *([view["notification"]] if "notification" in view else []),
    ]
    calls = sorted(((call, one["name"]) for one in branches for call in one["history"]), key=lambda it: it[0]["at"])
    sections: dict[tuple[str, ...], list[Sequence[object]]] = {
        ("branch", "state", "detail"): [row for branch in branches for row in _branch_rows(branch)],
        ("time (UTC)", "branch", "call", "outcome", "status", "took", "reply"): [_call_row(*call) for call in calls],
        ("time (UTC)", "action", "by", "branch", "note"): [
            (_time(entry["at"]), entry["action"], entry.get("by"), entry["branch"], entry["note"])
            for entry in view["audit"]
        ],
    }
    for headings, rows in sections.items():
        if rows:
            print()
            print_table(headings, rows)


def _facts(view: View) -> list[tuple[str, object]]:
    locks, machine = view.get("locks"), view.get("machine")
    return [
        ("id", view["id"]),
        ("mode", view["mode"]),
        ("machine", machine and f"{machine['name']} version {machine['version']}, status {machine['status']}"),
        ("saga", not machine and "name" in view and f"{view['name']} version {view['version']}"),
        ("state", _state(view)),
        ("input", "input" in view and _json(view["input"])),
        ("labels", ", ".join(f"{key}:{value}" for key, value in view.get("labels", {}).items())),
        ("reason", _reason(view)),
        ("team", view.get("team")),
        ("started", view["created_at"]),
        ("started by", view.get("started_by")),
        ("decided", view["decided_at"]),
        ("finished", view["finished_at"]),
        ("erased", view.get("erased_at")),
        ("locks", locks and f"{locks['state']}: {', '.join(locks['names'])}"),
        ("settles" if view["mode"] == "reconcile" else "undoes", view.get("undo_of")),
        (_undo_words(view), view.get("undone_by")),
    ]


def _branch_rows(branch: View) -> list[Sequence[object]]:
    facts = {"url": branch["url"], **branch["operations"]}
    facts |= {name: branch.get(name) for name in ("signal", "sleep", "until", "when", "for_each")}
    facts |= {name: _json(branch[name]) for name in ("payload", "result") if branch[name] is not None}
    facts |= {"error": branch.get("last_error"), "next attempt": branch.get("next_attempt_at")}
    first, *rest = [f"{name}: {value}" for name, value in facts.items() if value] or [""]
    return [(branch["name"], _state(branch), first), *(("", "", line) for line in rest)]


def _call_row(call: View, branch: str) -> Sequence[object]:
    at, took = call["at"][11:-1], f"{call['duration'] * 1000:.0f} ms"
    return at, branch, call["operation"], coloured(call["outcome"]), call["status"], took, call["excerpt"]


def _state(view: View) -> Text:
    return coloured(view["state"], view["stuck"])


def _undo_words(view: View) -> str:
    return {"running": "being undone by", "stuck": "undo stuck in"}.get(view.get("undo_state", ""), "undone by")


def _detail(summary: View) -> str:
    if not summary["cause"] and (awaited := summary.get("waiting")):
        return f"waits for a {' and a '.join(awaited)}"
    undone_by = summary.get("undone_by")
    return summary["cause"] or (f"{_undo_words(summary)} {undone_by}" if undone_by else _reason(summary))


def _reason(view: View) -> str:
    reason = view["reason"]
    branch = f"{reason['branch']}: " if reason and reason["branch"] else ""
    return f"{branch}{reason['message']} ({reason['code']})" if reason else ""


def _time(moment: str) -> str:
    return moment[:19].replace("T", " ")


def _json(value: Any) -> str:
    text = exact_json.dumps(value).decode()
    return text if len(text) <= JSON_SHOWN else f"{text[:JSON_SHOWN]}… (--json has all of it)"
