"""Previews an action and then applies it, to exactly the transactions that the preview showed."""

import secrets
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import flask
from flask import g, request
from flask.typing import ResponseReturnValue

from coordinator.identity import Permission
from coordinator.service import parsing, queries
from coordinator.service.operations import bulk, planners
from coordinator.service.operations.schemas import bulk_command, calls_of
from coordinator.web.console import access, context, formats, once, sessions, trouble
from coordinator.web.console.forms import FORMS, Field, Form
from coordinator.web.console.selection import back, chosen_filter
from tcc.errors import RequestError
from tcc.protocol import is_name

PREVIEW_SIZE = 500
SAMPLE_SIZE = 20
REASONS_SHOWN = 3
REASON_LENGTH = 200

blueprint = flask.Blueprint("actions", __name__)


class Group(NamedTuple):
    outcome: str
    detail: str
    ids: list[str]


@blueprint.get(f"/actions/<any({', '.join(FORMS)}):name>")
@access.needs(Permission.REPAIR)
def prepare(name: str) -> ResponseReturnValue:
    form = FORMS[name]
    if not request.args.getlist("id") and not chosen_filter():
        sessions.leave_notice("warn", "Select some transactions first.")
        return flask.redirect(back(), 303)
    suggested = _suggestions() if form.fields else {}
    if form.needs_typing or (form.fields and "branch" not in suggested):
        return _page(form, suggested, None)
    return _preview(form, suggested, request.args.get("cursor"))


@blueprint.post(f"/actions/<any({', '.join(FORMS)}):name>")
@access.needs(Permission.REPAIR)
def submit(name: str) -> ResponseReturnValue:
    form, posted = FORMS[name], request.form
    if "previewed" not in posted:
        return _preview(form, posted, posted.get("next") or posted.get("cursor"))
    try:
        wanted = _request(form, form.fields + form.last_fields, posted) | {"ids": posted["previewed"].split()}
        command, key = bulk_command(form.action, wanted), posted.get("once") or secrets.token_hex()
        notice = once.obey(key + g.csrf, lambda: _report(form, context.call(lambda engine: bulk.act(engine, command))))
    except RequestError as error:
        return _preview(form, posted, posted.get("cursor"), error)
    if posted.get("next"):
        g.notice = notice
        return _preview(form, posted, posted["next"])
    sessions.leave_notice(*notice)
    return flask.redirect(back(), 303)


def _preview(
    form: Form, given: Mapping[str, str], cursor: str | None, error: RequestError | None = None
) -> ResponseReturnValue:
    ids, batch = request.values.getlist("id"), None
    selection: dict[str, Any] = {"ids": ids} if ids else {"filter": chosen_filter(), "limit": PREVIEW_SIZE}
    selection |= {"cursor": cursor} if cursor else {}
    try:
        wanted = _request(form, form.fields, given) | selection | {"dry_run": True}
        batch = context.call(lambda engine: bulk.act(engine, bulk_command(form.action, wanted)))
    except RequestError as refusal:
        error = refusal
    return _page(form, _values(form.fields, given), batch, cursor, error), error.status if error else 200


def _page(
    form: Form,
    values: dict[str, str],
    batch: bulk.Batch | None,
    cursor: str | None = None,
    error: RequestError | None = None,
) -> str:
    groups: dict[tuple[str, str], Group] = {}
    for result in batch.results if batch else ():
        groups.setdefault((result.outcome, result.detail), Group(result.outcome, result.detail, [])).ids.append(
            result.id
        )
    return flask.render_template(
        "console/action.html",
        form=form,
        values=values,
        batch=batch,
        groups=sorted(groups.values(), key=lambda group: (group.outcome != "changed", -len(group.ids))),
        previewed=[id for group in groups.values() if group.outcome == "changed" for id in group.ids],
        ids=request.values.getlist("id"),
        chosen=chosen_filter(),
        cursor=cursor,
        error=error,
        once=secrets.token_urlsafe(),
        back=back(),
    )


def _request(form: Form, asked: tuple[Field, ...], given: Mapping[str, str]) -> dict[str, Any]:
    """Returns the bulk request. For rows that were ticked under a filter, it is limited to that filter's calls."""
    values = _values(asked, given)
    for field in asked:
        if field.required and not values[field.name]:
            raise RequestError(400, "invalid", "Must not be empty.", field.label)
    wanted = form.request(values)
    return wanted | {"calls": calls_of(chosen_filter()) | wanted.get("calls", {})}


def _values(asked: tuple[Field, ...], given: Mapping[str, str]) -> dict[str, str]:
    return {field.name: given.get(field.name, "").strip() for field in asked}


def _suggestions() -> dict[str, str]:
    """Suggests the form's values, from the calls that some of the selected transactions are waiting for."""
    store, chosen = context.store(), chosen_filter()
    ids = [id for id in request.args.getlist("id")[:SAMPLE_SIZE] if is_name(id)]
    if not ids:
        page = queries.list_page(store, parsing.list_query(chosen | {"limit": SAMPLE_SIZE}))
        ids = [entry.id for entry in page.transactions]
    participant = parsing.list_query(chosen).participant or chosen.get("cause", "").partition(" ")[0] or None
    found = [
        one for case in trouble.cases(ids) if (one := trouble.worst_trouble(case, participant, chosen.get("cause")))
    ]
    alike = [one for one in found if one.participant == found[0].participant]
    segments = zip(*(one.prefix.split("/") for one in alike), strict=False)
    prefix = "/".join(same[0] for same in takewhile(lambda segment: len(set(segment)) == 1, segments))
    suggested = {"old": prefix, "new": prefix, "header": "Authorization"}
    suggested |= {"recipient": alike[0].participant, "branch": alike[0].branch} if alike else {}
    return suggested | {
        name: request.args[name] for name in ("old", "new", "branch", "recipient") if name in request.args
    }


def _report(form: Form, batch: bulk.Batch) -> once.Notice:
    others = Counter(result.detail[:REASON_LENGTH] for result in batch.results if result.outcome != "changed")
    unsent = sum(result.code == planners.NOT_SENT for result in batch.results)
    done = len(batch.results) - others.total() - unsent
    sentences = [f"{form.done} {formats.counted(done, 'transaction')}."] if done or not unsent else []
    if unsent:
        sentences.append(f"Repaired {formats.counted(unsent, 'transaction')}, but sent nothing: the calls are held.")
    sentences += [f"Not {number:,}: {detail.rstrip('.')}." for detail, number in others.most_common(REASONS_SHOWN)]
    return "warn" if others or unsent else "good", " ".join(sentences)
