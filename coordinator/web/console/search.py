"""Where the text in the search box leads."""

import flask

from coordinator.compat import registry
from coordinator.service import choreography
from coordinator.web.console import context, navigation
from tcc.errors import RequestError
from tcc.protocol import is_name


def page_for(text: str) -> str | None:
    """Returns the address of the transaction or the choreographed saga that has exactly this id."""
    ids = [id for id in (text, *registry.ids_for(text)) if is_name(id)]  # Also those that foreign clients give.
    stored = context.store().versions(ids)
    if id := next((id for id in ids if id in stored), None):
        return flask.url_for("console.transactions.show", id=id)
    if not navigation.follows_sagas():
        return None
    try:
        return flask.url_for("console.sagas.show", id=choreography.get_saga(context.store(), text).id)
    except RequestError:
        return None
