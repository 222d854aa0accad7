"""Everything that waits for a person or a signal."""

import flask

from coordinator.core.waiting import PERSON, SIGNAL
from coordinator.identity import Permission
from coordinator.monitoring import overview
from coordinator.service import parsing, queries
from coordinator.store import tags
from coordinator.web.console import access, context, trouble

PAGE_SIZE = 20

blueprint = flask.Blueprint("waiting", __name__)


@blueprint.get("/waiting")
@access.needs(Permission.LOOK)
def index() -> str:
    store, arguments = context.store(), flask.request.args
    only = arguments.get("waiting")
    wanted = {"limit": PAGE_SIZE} | ({"cursor": cursor} if only and (cursor := arguments.get("cursor")) else {})
    pages = {
        awaited: queries.list_page(store, parsing.list_query(wanted | {"waiting": awaited}))
        for awaited in ([only] if only else [PERSON, SIGNAL])
    }
    return flask.render_template(
        "console/waiting.html",
        only=only,
        pages=pages,
        counts=overview.count_tagged(store, tags.WAITS_FOR),
        stuck=sum(overview.count_stuck(store).values()),
        cases={awaited: trouble.cases([one.id for one in page.transactions]) for awaited, page in pages.items()},
        most=trouble.TROUBLES_SHOWN,
    )
