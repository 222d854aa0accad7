"""What DTM's clients send. As in DTM, unknown fields are ignored, and null, 0 and "" all mean "not set"."""

import re
from typing import Annotated, TypeVar

import msgspec
from marshmallow import ValidationError
from msgspec import Meta, Struct

from coordinator.compat.dtm import terms as dtm
from coordinator.service import fields
from tcc.errors import RequestError
from tcc.protocol import MAX_BRANCHES

Seconds = Annotated[float, Meta(ge=0)]
T = TypeVar("T")

MAX_HEADERS_LENGTH = 8192  # Every branch keeps a copy.
# Some clients' barriers paste the gid into SQL text, and MySQL's comparisons ignore trailing spaces.
_GID = re.compile(r"""[^\x00-\x1f\x7f;'"\\]{1,128}(?<! )""")
_UNDO_ID = re.compile(r"undo-[0-9a-f]{24,32}")  # Whoever took one would make another transaction look undone.
_HEADERS = fields.Headers()


class Subject(Struct):
    gid: str
    trans_type: str = ""


class StepBody(Struct):
    action: str | None = None
    compensate: str | None = None
    data: str | None = None  # Where older clients put the payload.


class TransactionBody(Subject):
    protocol: str | None = None
    steps: Annotated[list[StepBody], Meta(max_length=MAX_BRANCHES)] | None = None
    payloads: list[str] | None = None
    custom_data: str | None = None
    query_prepared: str | None = None
    rollback_reason: str | None = None
    wait_result: bool | None = None
    concurrent: bool | None = None
    timeout_to_fail: Seconds | None = None
    retry_interval: Seconds | None = None
    request_timeout: Seconds | None = None
    retry_limit: Annotated[int, Meta(ge=0)] | None = None
    branch_headers: dict[str, str] | None = None

    def __post_init__(self) -> None:
        # DTM has no upper limits, and its users write the largest integer for "never".
        self.timeout_to_fail = min(self.timeout_to_fail or 0, fields.LONGEST_SECONDS)
        self.retry_interval = min(self.retry_interval or 0, 86400)
        self.request_timeout = min(self.request_timeout or 0, 3600)
        self.retry_limit = min(self.retry_limit or 0, 2**31)


class BranchBody(Subject):
    branch_id: str = ""
    confirm: str | None = None
    cancel: str | None = None
    data: str | None = None


class CustomData(Struct):
    concurrent: bool | None = None
    orders: dict[int, list[int] | None] | None = None
    delay: Seconds | None = None

    def __post_init__(self) -> None:
        self.delay = min(self.delay or 0, fields.LONGEST_SECONDS)


def read_transaction(body: bytes) -> TransactionBody:
    read = _decode(body, TransactionBody)
    _check_subject(read)
    if read.protocol and read.protocol != "http":
        raise unsupported("any protocol but http", "protocol")
    if read.branch_headers:
        if sum(len(name) + len(value) for name, value in read.branch_headers.items()) > MAX_HEADERS_LENGTH:
            raise RequestError(
                400, "invalid", f"Must be at most {MAX_HEADERS_LENGTH} characters in all.", "branch_headers"
            )
        try:
            read.branch_headers = _HEADERS.deserialize(read.branch_headers)
        except ValidationError as error:
            raise RequestError(400, "invalid", str(error), "branch_headers") from None
    return read


def read_branch(body: bytes) -> BranchBody:
    read = _decode(body, BranchBody)
    _check_subject(read)
    if read.trans_type != dtm.TCC:
        raise RequestError(400, "invalid", "Only a tcc transaction registers branches.", "trans_type")
    return read


def read_gid(body: bytes) -> str:
    return _decode(body, Subject).gid


def read_custom_data(body: TransactionBody) -> CustomData:
    return _decode(body.custom_data, CustomData, "custom_data") if body.custom_data else CustomData()


def unsupported(what: str, field: str | None = None) -> RequestError:
    return RequestError(400, "unsupported", f"This coordinator does not support {what}. Nothing was changed.", field)


def _decode(text: bytes | str, shape: type[T], field: str | None = None) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, "invalid", str(error)[:300], field) from None


def _check_subject(subject: Subject) -> None:
    if subject.trans_type in ("xa", "workflow"):
        raise unsupported(f"{subject.trans_type} transactions", "trans_type")
    if subject.trans_type not in dtm.VARIANTS:
        raise RequestError(400, "invalid", "Must be tcc, saga or msg.", "trans_type")
    if not _GID.fullmatch(subject.gid):
        rule = "Must be 1 to 128 characters, with no quotes, backslash, semicolon, control character or final space."
        raise RequestError(400, "invalid", rule, "gid")
    if _UNDO_ID.fullmatch(subject.gid):
        raise RequestError(400, "invalid", "Ids of this form are kept for undos.", "gid")
