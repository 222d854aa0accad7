"""The list of transactions, and one transaction's page."""

import flask
from flask import request
from flask.typing import ResponseReturnValue

from coordinator.core.transitions import State
from coordinator.core.views import Page, TransactionDetail
from coordinator.core.waiting import AWAITED
from coordinator.engine import errors
from coordinator.identity import Permission
from coordinator.modes import MODE_NAMES
from coordinator.monitoring import overview, row_locks
from coordinator.service import parsing, queries
from coordinator.store import nodes, shared_settings
from coordinator.store.values import IdPrefix, Listed
from coordinator.web.console import access, context, graph, search, selection, timeline, trouble
from tcc import exact_json
from tcc.errors import RequestError
from tcc.protocol import is_name

PAGE_SIZE = 50
BRANCHES_PER_PAGE = 50

blueprint = flask.Blueprint("transactions", __name__)


@blueprint.get("/transactions")
@access.needs(Permission.LOOK)
def index() -> ResponseReturnValue:
    store, chosen, text = context.store(), selection.chosen_filter(), request.args.get("id", "").strip()
    if text and (address := search.page_for(text)):
        return flask.redirect(address)
    cursor = {"cursor": request.args["cursor"]} if request.args.get("cursor") else {}
    try:
        query = parsing.list_query(chosen | cursor | {"limit": PAGE_SIZE})
        page = _starting_with(text) if text else queries.list_page(store, query)
    except RequestError as error:  # The form stays, with what was typed.
        return _list(Page([], None), error=error), error.status
    if ":" in text and not page.transactions and _is_label(text):
        return flask.redirect(flask.url_for(".index", label=text))
    causes = [
        cause
        for cause in overview.causes(store)
        if query.participant in (None, cause.participant, cause.participant.rpartition(":")[0])
        and query.cause in (None, cause.text)
    ]
    is_about_stuck, shown = query.stuck or query.cause is not None, page.transactions[:PAGE_SIZE]
    may_be_undone = {one.id for one in shown if not one.undone_by}
    return _list(
        Page(shown, page.next),
        search=text,
        has_more_matches=len(page.transactions) > PAGE_SIZE,
        is_about_stuck=is_about_stuck,
        stuck=sum(overview.count_stuck(store).values()),
        causes=causes,
        explained=trouble.explain(causes) if is_about_stuck else [],
        offers=trouble.offers_for_rows([one.id for one in shown], may_be_undone) if flask.g.can_write else [],
        paused=[
            host
            for host in nodes.paused_hosts(store)
            if host == query.participant or any(host == cause.participant for cause in causes)
        ],
        retention=shared_settings.read(store).retention,
    )


def _list(page: Page, **values: object) -> str:
    choices = {"states": list(State), "modes": MODE_NAMES, "awaited": AWAITED}
    return flask.render_template(
        "console/transactions.html", page=page, chosen=selection.chosen_filter(), **choices, **values
    )


def _is_label(text: str) -> bool:
    try:
        return bool(parsing.list_query({"label": text}).label)
    except RequestError:
        return False


def _starting_with(prefix: str) -> Page:
    store = context.store()
    ids = store.find(IdPrefix(prefix), PAGE_SIZE + 1) if is_name(prefix) else []
    return Page(queries.list_entries(store, [Listed.of(row) for row in store.rows(ids)]), None)


@blueprint.get("/transactions/<id>")
@access.needs(Permission.LOOK)
def show(id: str) -> str:
    store = context.store()
    view, case = queries.describe(store, id), next(trouble.cases([id]), None)
    if case is None:
        raise errors.not_found(id)
    # A sweep may flag a row whose record it cannot work on.
    flagged = None if any(one.progress.stuck for one in case.troubles) else case.row.cause
    flagged = flagged or row_locks.cause(store, id, context.now())
    view.stuck |= bool(flagged)
    first = _first_branch(view)
    branches = view.branches[first : first + BRANCHES_PER_PAGE]
    calls = [*branches, *(view.questions or ()), *([view.notification] if view.notification else ())]
    return flask.render_template(
        "console/transaction.html",
        transaction=view,
        case=case,
        offers=case.offers(
            {"abort"} | (set() if case.troubles else {"retry"}) | (set() if view.undone_by else {"undo"})
        ),
        most=trouble.TROUBLES_SHOWN,
        flagged=flagged,
        may_read=flask.g.caller.may(Permission.READ_CONTENT),
        now=context.now(),
        is_live=case.row.owner is not None or view.undo_state in ("running", "stuck"),
        back=selection.back(flask.url_for(".index")),
        branches=branches,
        first=first,
        per_page=BRANCHES_PER_PAGE,
        calls=calls,
        graph=graph.lay_out(case.transaction, [branch.name for branch in branches]),
        shape=graph,
        timeline=timeline.entries(calls),
    )


@blueprint.get("/transactions/<id>/json")
@access.needs(Permission.LOOK)
def as_json(id: str) -> ResponseReturnValue:
    return exact_json.dumps(queries.describe(context.store(), id)), {"Content-Type": "application/json"}


def _first_branch(view: TransactionDetail) -> int:
    first = request.args.get("from", 0, type=int)
    if not 0 <= first <= len(view.branches):
        raise RequestError(404, "not_found", "The transaction has fewer branches.")
    return first
