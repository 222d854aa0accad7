"""The routes under /v1/transactions."""

from collections.abc import Mapping
from functools import partial

from marshmallow import Schema

from coordinator.api.routing import ApiRequest, Handler, Response, Route, json_response, parse_body
from coordinator.core.transitions import BranchState, State
from coordinator.core.views import BranchView, Page, TransactionDetail, TransactionView
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import export, parsing, queries, schemas, transactions

LOOK, START, STEER, REPAIR = Permission.LOOK, Permission.START, Permission.STEER, Permission.REPAIR
_STATUSES = {
    State.COMMITTED: 200,
    State.RUNNING: 202,
    State.COMMITTING: 202,
    State.ABORTING: 409,
    State.ABORTED: 409,
}
_TRY_IS_DONE = (BranchState.TRIED, BranchState.CONFIRMING, BranchState.CONFIRMED, BranchState.RESOLVED)
_AS_IT_IS = {200: TransactionView}
_OUTCOME = dict.fromkeys(_STATUSES.values(), TransactionView)


async def _submit(engine: Engine, request: ApiRequest) -> Response:
    submission = await parse_body(engine, lambda body: parsing.submission(body, request.headers.get), request)
    is_open = submission.transaction.open
    view = await transactions.submit(engine, submission)
    return json_response(view, 201 if is_open and view.state is State.RUNNING else _STATUSES[view.state])


async def _list(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await engine.offload(queries.list_page, engine.store, parsing.list_query(request.query)))


async def _export(engine: Engine, request: ApiRequest) -> Response:
    query = parsing.list_query(request.query)
    async with engine.large_reads:
        return await engine.offload(lambda: json_response(export.page(engine.store, query)))


async def _get(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await transactions.get(engine, request.id, parsing.wait_query(request.query)))


async def _add_branch(engine: Engine, request: ApiRequest) -> Response:
    view = await transactions.add_branch(engine, request.id, *await parse_body(engine, parsing.new_branch, request))
    if isinstance(view, TransactionView):
        return _outcome(view)
    return json_response(view, 200 if view.state in _TRY_IS_DONE else 202)


async def _commit(engine: Engine, request: ApiRequest) -> Response:
    return _outcome(await transactions.commit(engine, request.id, *parsing.commit(request.body, request.query)))


async def _abort(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await transactions.abort(engine, request.id, *parsing.abort(request.body)))


async def _retry(engine: Engine, request: ApiRequest) -> Response:
    command = await parse_body(engine, parsing.retry_now, request)
    return json_response(await transactions.change(engine, request.id, command))


async def _resolve(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await transactions.change(engine, request.id, parsing.resolution(request.body)))


async def _complete(engine: Engine, request: ApiRequest) -> Response:
    command = await parse_body(engine, partial(parsing.completion, request.arguments["name"]), request)
    return json_response(await transactions.change(engine, request.id, command))


async def _undo(engine: Engine, request: ApiRequest) -> Response:
    return _outcome(await transactions.undo(engine, request.id, parsing.wait(request.body)))


def _outcome(view: TransactionView) -> Response:
    return json_response(view, _STATUSES[view.state])


def _action(
    path: str, needs: Permission, handler: Handler, body: type[Schema], views: Mapping[int, type], summary: str
) -> Route:
    return Route("POST", f"/v1/transactions/<id>/{path}", handler, summary, views, (body,), needs=needs)


ROUTES = [
    Route(
        "POST",
        "/v1/transactions",
        _submit,
        "Start a transaction, or join the one with this id",
        _OUTCOME | {201: TransactionView},
        tuple(schemas.SUBMISSIONS.values()),
        needs=START,
    ),
    Route(
        "GET", "/v1/transactions", _list, "List, newest first", {200: Page}, query=schemas.ListQuerySchema, needs=LOOK
    ),
    Route(
        "GET",
        "/v1/transactions/<id>",
        _get,
        "Read one",
        {200: TransactionDetail},
        query=schemas.GetQuerySchema,
        needs=LOOK,
    ),
    Route(
        "GET",
        "/v1/export",
        _export,
        "List whole transactions, newest first",
        {200: export.Export},
        query=schemas.ListQuerySchema,
        needs=Permission.READ_CONTENT,
    ),
    _action(
        "branches",
        START,
        _add_branch,
        schemas.NewBranchSchema,
        {200: BranchView, 202: BranchView, 409: TransactionView},
        "Add a branch to a running TCC transaction and try it",
    ),
    _action("commit", START, _commit, schemas.WaitSchema, _OUTCOME, "Commit an open transaction")._replace(
        query=schemas.CommitQuerySchema
    ),
    _action("abort", STEER, _abort, schemas.AbortSchema, _AS_IT_IS, "Abort an undecided transaction"),
    _action("retry", REPAIR, _retry, schemas.RetryNowSchema, _AS_IT_IS, "Retry now, optionally after a repair"),
    _action("resolve", REPAIR, _resolve, schemas.ResolveSchema, _AS_IT_IS, "Record a branch as settled by hand"),
    _action("undo", REPAIR, _undo, schemas.WaitSchema, _OUTCOME, "Compensate a committed saga or machine"),
    _action("branches/<name>/complete", STEER, _complete, schemas.CompleteSchema, _AS_IT_IS, "End a pending step"),
]
