"""The routes under /v1/transactions."""

from collections.abc import Awaitable, Callable, Mapping

from marshmallow import Schema

from coordinator.engine.engine import Engine
from coordinator.runtime import Runtime
from coordinator.service import queries, schemas, submissions, transactions
from coordinator.web.api.replies import BranchViewSchema, PageSchema, TransactionSchema
from coordinator.web.routing import Reply, Request, Route, json_reply

_AS_IT_IS = {200: TransactionSchema}
_OUTCOME = dict.fromkeys((200, 202, 409), TransactionSchema)


async def _submit(runtime: Runtime, request: Request) -> Reply:
    return Reply(*await transactions.submit(runtime.engine, request.body, request.headers.get("traceparent")))


async def _get(runtime: Runtime, request: Request) -> Reply:
    wait = request.query(schemas.GetQuerySchema).get("wait", 0.0)
    return Reply(*await transactions.get(runtime.engine, request.arguments["id"], wait))


async def _list(runtime: Runtime, request: Request) -> Reply:
    query = request.query(schemas.ListQuerySchema)
    return json_reply(await runtime.engine.offload(queries.list_page, runtime.database, query))


async def _complete(runtime: Runtime, request: Request) -> Reply:
    id, name = request.arguments["id"], request.arguments["name"]
    return Reply(*await transactions.complete(runtime.engine, id, name, request.body))


def _action(
    path: str,
    use_case: Callable[[Engine, str, bytes], Awaitable[transactions.Answer]],
    body: type[Schema],
    replies: Mapping[int, type[Schema]],
    summary: str,
) -> Route:
    async def handler(runtime: Runtime, request: Request) -> Reply:
        return Reply(*await use_case(runtime.engine, request.arguments["id"], request.body))

    return Route("POST", f"/v1/transactions/<id>/{path}", handler, summary, replies, (body,))


ROUTES = [
    Route(
        "POST",
        "/v1/transactions",
        _submit,
        "Start a transaction, or join the one with this id",
        _OUTCOME | {201: TransactionSchema},
        tuple(submissions.SCHEMAS.values()),
    ),
    Route("GET", "/v1/transactions", _list, "List, newest first", {200: PageSchema}, query=schemas.ListQuerySchema),
    Route("GET", "/v1/transactions/<id>", _get, "Read a transaction", _AS_IT_IS, query=schemas.GetQuerySchema),
    _action(
        "branches",
        transactions.add_branch,
        schemas.NewBranchSchema,
        {200: BranchViewSchema, 202: BranchViewSchema, 409: TransactionSchema},
        "Add a branch to a running TCC transaction and try it",
    ),
    _action("commit", transactions.commit, schemas.WaitSchema, _OUTCOME, "Commit an open transaction"),
    _action("abort", transactions.abort, schemas.AbortSchema, _AS_IT_IS, "Abort an undecided transaction"),
    _action("retry", transactions.retry, schemas.RetryNowSchema, _AS_IT_IS, "Retry now, optionally after a repair"),
    _action("resolve", transactions.resolve, schemas.ResolveSchema, _AS_IT_IS, "Record a branch as settled by hand"),
    _action("undo", transactions.undo, schemas.WaitSchema, _OUTCOME, "Compensate a committed saga or machine"),
    Route(
        "POST",
        "/v1/transactions/<id>/branches/<name>/complete",
        _complete,
        "End a pending step from outside",
        _AS_IT_IS,
        (schemas.CompleteSchema,),
    ),
]
