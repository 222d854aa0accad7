"""What a page's address says about the list that the visitor is working on."""

from typing import Any

from flask import request

from coordinator.monitoring import overview
from coordinator.service.operations.schemas import FilterSchema
from coordinator.web.console import access

NEWER_PAGES_KEPT = 20
_FILTER_KEYS = tuple(FilterSchema().fields)


def chosen_filter() -> dict[str, Any]:
    chosen: dict[str, Any] = {key: request.values.get(key, "").strip() for key in _FILTER_KEYS}
    chosen["label"] = [text.strip() for text in request.values.getlist("label") if text.strip()]
    return {key: value for key, value in chosen.items() if value}


def window() -> str:
    name = request.args.get("window", "")
    return name if name in overview.WINDOWS else overview.DEFAULT_WINDOW


def here() -> str:
    return request.script_root + request.full_path.rstrip("?")


def back(default: str | None = None) -> str:
    """Returns the page that led to this one."""
    return access.own_page(request.values.get("back") or default)


def newer_cursors(with_this_page: bool = False) -> list[str]:
    """Returns the cursors of the pages before this one, since a cursor leads only to older rows. The first is empty."""
    cursors = request.args.getlist("newer") + ([request.args.get("cursor", "")] if with_this_page else [])
    return cursors[-NEWER_PAGES_KEPT:]
