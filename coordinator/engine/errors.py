"""The errors that a caller gets when a transaction cannot be read or changed."""

from tcc.errors import RequestError


def unavailable(detail: str) -> RequestError:
    return RequestError(
        503, "unavailable", f"{detail}; the outcome is unknown, so repeat the request under the same id"
    )


def overloaded() -> RequestError:
    return RequestError(503, "overloaded", "the coordinator is full and has stored nothing; try again shortly")


def stopped() -> RequestError:
    return unavailable("the coordinator has stopped")


def not_found(id: str) -> RequestError:
    return RequestError(404, "not_found", f"there is no transaction {id!r}")


def taken(id: str) -> RequestError:
    return RequestError(404, "not_found", f"your team has no transaction {id!r}, and cannot use that id", "id")


def damaged(id: str) -> RequestError:
    return RequestError(503, "damaged", f"transaction {id!r} cannot be processed; the coordinator's log says why")
