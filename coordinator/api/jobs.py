"""The route that shows the periodic jobs."""

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.scheduler import status


async def _list(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await status.list_jobs(engine))


ROUTES = [
    Route(
        "GET",
        "/v1/jobs",
        _list,
        "Each job with its schedule, last run, result and next run",
        {200: status.Jobs},
        needs=Permission.LOOK,
        all_teams=True,
    )
]
