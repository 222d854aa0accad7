"""Logs the commands that a handler sends, to find what it read without writing it, and its writes that add up."""

import hashlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from bson import Binary, Decimal128, ObjectId
from pymongo import MongoClient
from pymongo.monitoring import _EventListeners

Document = Mapping[str, Any]

_CUMULATIVE = ("$inc", "$mul", "$push", "$pop")
_NO_READS = ("insert", "create", "createIndexes", "killCursors", "hello")


@dataclass(slots=True)
class Command:
    name: str
    place: tuple[str, Any]  # The database and the collection.
    body: Document
    reply: Document | None = None  # None if it failed.


class CommandLog(list[Command]):
    def has_unwritten_reads(self) -> bool:
        """Whether the handler may have decided on data that another one can change with no write conflict."""
        read: set[str] = set()
        written: set[str] = set()
        for command in self:
            body, reply = command.body, command.reply or {}
            if command.name == "find":
                found = reply.get("cursor", {}).get("firstBatch", ())
                is_alone = _has_id(body.get("filter")) or (body.get("limit") == 1 and "sort" not in body)
                if not (is_alone and len(found) == 1 and "_id" in found[0]):
                    return True
                read.add(_key(command, found[0]))
            elif changes := _changes(command):
                if not _changed_one_each(command, changes):
                    return True
                written.update(_key(command, wanted) for wanted, _ in changes if _has_id(wanted))
            elif command.name not in _NO_READS:
                return True
        return not read <= written

    def digests(self, salt: str) -> list[str]:
        """A short digest of each write that adds up. The same write gives the same digest in every process."""
        return [hashlib.sha256(repr((salt, write)).encode()).hexdigest()[:16] for write in self._cumulative()]

    def _cumulative(self) -> Iterator[object]:
        emptied: set[object] = set()
        reads: list[tuple[object, object, Document]] = []  # Each with its place and its filter.
        for command in self:
            place, reply = command.place, command.reply or {}
            if command.name == "find":
                found = reply.get("cursor", {}).get("firstBatch", ())
                reads += [(place, command.body.get("filter"), document) for document in found]
            elif command.name == "delete":
                emptied.add(place)
            elif command.name == "insert" and place not in emptied:
                yield from ((place, _lasting(document)) for document in command.body["documents"])
            elif command.name == "bulkWrite":  # The client's, which spans collections.
                operations = command.body["ops"]
                yield from (_lasting(one) for one in operations if "insert" in one or _adds_up(one.get("updateMods")))
            elif reply.get("nModified") or reply.get("upserted") or reply.get("lastErrorObject", {}).get("n"):
                for wanted, change in _changes(command):
                    if _adds_up(change):
                        yield place, wanted.get("_id"), _lasting(wanted), _lasting(change)
                    elif isinstance(change, Mapping) and (old := _last_read(reads, place, wanted)):
                        yield from ((place, old.get("_id"), *step) for step in _steps(old, change.get("$set", change)))


running: ContextVar[CommandLog | None] = ContextVar("tcc_mongodb_commands", default=None)


class _Listeners(_EventListeners):
    """Also tells the running handler's log. Outside a handler, the client works as it did."""

    @property
    def enabled_for_commands(self) -> bool:
        return running.get() is not None or super().enabled_for_commands

    def publish_command_start(self, command: Any, database_name: str, *others: Any, **options: Any) -> None:
        if (log := running.get()) is not None:
            name = next(iter(command))
            log.append(Command(name, (database_name, command[name]), command))
        super().publish_command_start(command, database_name, *others, **options)

    def publish_command_success(self, duration: Any, reply: Any, *others: Any, **options: Any) -> None:
        if log := running.get():
            log[-1].reply = reply
        super().publish_command_success(duration, reply, *others, **options)


def listen(client: MongoClient[Any]) -> None:
    """PyMongo takes a listener only when a client is made, and the application has made this one already."""
    client.options.pool_options._event_listeners.__class__ = _Listeners


def _changes(command: Command) -> list[tuple[Document, Any]]:
    """The filter and the change of each statement that updates or deletes."""
    body = command.body
    if command.name == "findAndModify":
        return [(body.get("query", {}), body.get("update"))]
    return [(one["q"], one.get("u")) for one in (*body.get("updates", ()), *body.get("deletes", ()))]


def _changed_one_each(command: Command, changes: list[tuple[Document, Any]]) -> bool:
    """Whether each statement changed one document, and so depends on no other. A filter that misses is a read."""
    body, reply = command.body, command.reply or {}
    if command.name == "findAndModify":  # Its reply does not say whether the document changed.
        [(wanted, change)] = changes
        is_changed = body.get("remove") or (isinstance(change, Mapping) and any(change.get("$inc", {}).values()))
        is_alone = _has_id(wanted) or not (body.get("sort") or body.get("upsert"))
        return bool(is_changed and is_alone and reply.get("lastErrorObject", {}).get("n"))
    statements = body.get("updates") or body["deletes"]
    looks_further = (one.get("multi") or one.get("limit") == 0 or one.get("sort") for one in statements)
    if any(further and not _has_id(one["q"]) for one, further in zip(statements, looks_further, strict=True)):
        return False
    if reply.get("upserted") and not all(_has_id(wanted) for wanted, _ in changes):
        return False
    return bool(reply.get("nModified", reply.get("n", 0)) + len(reply.get("upserted", ())) == len(changes))


def _has_id(wanted: Document | None) -> bool:
    """Whether the filter names one document."""
    return isinstance((wanted or {}).get("_id"), str | int | ObjectId | UUID | bytes)


def _key(command: Command, document: Document) -> str:
    return repr((command.place, document["_id"]))


def _adds_up(change: Any) -> bool:
    if isinstance(change, list):  # A pipeline, which computes from the old values if it names a field.
        return _names_a_field(change)
    return isinstance(change, Mapping) and any(operator in change for operator in _CUMULATIVE)


def _names_a_field(expression: Any) -> bool:
    if isinstance(expression, Mapping | list):
        return any(map(_names_a_field, expression.values() if isinstance(expression, Mapping) else expression))
    return isinstance(expression, str) and expression.startswith("$") and expression != "$$NOW"


def _last_read(reads: list[tuple[object, object, Document]], place: object, wanted: Document) -> Document | None:
    for read_place, read_by, document in reversed(reads):
        if read_place == place and (read_by == wanted or wanted.items() <= document.items()):
            return document
    return None


def _steps(old: Any, new: Document, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each number that was read and then replaced, with the difference."""
    for path, value in new.items():
        before = old
        for name in path.split("."):
            before = before.get(name) if isinstance(before, Mapping) else None
        if isinstance(value, Mapping):
            yield from _steps(before, value, f"{prefix}{path}.")
        elif _is_number(value) and _is_number(before) and (step := float(str(value)) - float(str(before))):
            yield prefix + path, f"{step:.6f}"


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal128) and not isinstance(value, bool)


def _lasting(value: Any) -> Any:
    """Leaves out times and random ids, which differ in every run."""
    if isinstance(value, Mapping):
        return sorted((name, _lasting(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return [_lasting(item) for item in value]
    return None if isinstance(value, datetime | ObjectId | UUID | Binary) else value
