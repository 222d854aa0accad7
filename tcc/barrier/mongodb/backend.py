"""Stores the barrier's rows in MongoDB. A row and the handler's writes share a transaction on a replica set.

The collection `tcc_barrier` has four kinds of document, told apart by their `_id`:

    row ID RUN BRANCH       the row's fields, and whether it is `finished`
    runs PARTICIPANT ID     `branches`: "RUN BRANCH" for each row of that id that took effect
    horizon PARTICIPANT     `horizon_ms`
    readers                 a counter, written by every handler that reads what it does not write

A snapshot goes wrong only where two such handlers overlap, each changing what the other has read. Writing `readers`
makes them conflict, so handlers behave as if they ran one at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, cast

from pymongo import DeleteMany, ReadPreference, ReplaceOne, UpdateOne, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.database import Database
from pymongo.errors import BulkWriteError, ConnectionFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from tcc import arguments
from tcc.barrier.backend import Hold
from tcc.barrier.mongodb import commands
from tcc.barrier.optimistic import Attempt, Found, OptimisticBackend, StoredRow, row_key
from tcc.barrier.rules import BarrierCall, Row
from tcc.dbapi.retries import CONFLICTS_BEFORE_PRIORITY
from tcc.failures import TransactionBroken

T = TypeVar("T")

_DURABLE = WriteConcern("majority")
_BY_AGE = [("started_ms", 1), ("_id", 1)]
_COUNT_READER = UpdateOne({"_id": "readers"}, {"$inc": {"count": 1}}, upsert=True)
_WRITE_CONFLICT, _DUPLICATE_KEY = 112, 11000


class MongoBackend(OptimisticBackend):
    """For a `pymongo` database. Whatever a handler does through that client is part of the call's transaction."""

    def __init__(self, database: Database[Any], *, serializable: bool = True, external_effects: bool = False) -> None:
        if not isinstance(database, Database):
            kind = f"{type(database).__module__}.{type(database).__name__}"
            raise TypeError(f'database must be a blocking PyMongo database, such as client["shop"], not {kind}')
        arguments.require_flags(serializable=serializable, external_effects=external_effects)
        super().__init__(external_effects)
        self.serializable = serializable
        self._client = database.client
        commands.listen(self._client)
        self._rows = database.get_collection("tcc_barrier", None, ReadPreference.PRIMARY, _DURABLE)
        self._is_checked = False

    def create_tables(self) -> None:
        """Create the index. Refuses a server that has no transactions."""
        hello = self._client.admin.command("hello")
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            raise TransactionBroken("MongoDB has transactions only on a replica set; start the server with --replSet")
        rows_only = {"finished": {"$exists": True}}
        self._rows.create_index([("participant", 1), ("finished", 1), *_BY_AGE], partialFilterExpression=rows_only)
        self._is_checked = True

    def holds(self, participant: str, limit: int, after: Hold | None = None, finished: bool = False) -> list[Hold]:
        wanted: dict[str, Any] = {"participant": participant, "finished": {"$in": [False, finished]}}
        if after:
            wanted["started_ms"] = {"$gte": after.started_ms}
            wanted["$or"] = [{"started_ms": {"$gt": after.started_ms}}, {"_id": {"$gt": f"row {' '.join(after[1:4])}"}}]
        found = self._rows.find(wanted, ["started_ms", "state", "is_saga"], sort=_BY_AGE, limit=limit)
        return [Hold._make((row["started_ms"], *row["_id"].split()[1:], row["state"], row["is_saga"])) for row in found]

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> list[tuple[Hold, Row]]:
        spans = [{"_id": {"$gt": f"row {id} ", "$lt": f"row {id}!"}} for id in transaction_ids]  # "!" follows " ".
        found = self._rows.find({"$or": spans, "participant": participant})
        return [_stored(row).listed(row["_id"].removeprefix("row ")) for row in found]

    def horizon(self, participant: str) -> int:
        return int((self._rows.find_one({"_id": f"horizon {participant}"}) or {}).get("horizon_ms", 0))

    def advance_horizon(self, participant: str, started_ms: int) -> None:
        self._rows.update_one({"_id": f"horizon {participant}"}, {"$max": {"horizon_ms": started_ms}}, upsert=True)

    def delete_finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[int]:
        wanted = {"participant": participant, "finished": True, "started_ms": {"$gte": from_ms, "$lt": before_ms}}
        rows = list(self._rows.find(wanted, ["started_ms"], sort=_BY_AGE, limit=limit))
        branches = [
            (f"runs {participant} {id}", branch) for _, id, branch in (row["_id"].split(" ", 2) for row in rows)
        ]
        if rows:  # The rows go last, so that a purge which is cut short finds them again.
            steps: list[Any] = [UpdateOne({"_id": runs}, {"$pull": {"branches": name}}) for runs, name in branches]
            steps.append(DeleteMany({"_id": {"$in": [runs for runs, _ in branches]}, "branches": []}))
            self._rows.bulk_write([*steps, DeleteMany({"_id": {"$in": [row["_id"] for row in rows]}})])
        return [row["started_ms"] for row in rows]

    def cumulative_writes(self, session: ClientSession, call: BarrierCall) -> list[str]:
        return cast(commands.CommandLog, commands.running.get()).digests(call.phase)

    def is_retryable(self, error: BaseException) -> bool:
        if not isinstance(error, PyMongoError):
            return False
        is_transient = any(map(error.has_error_label, ("TransientTransactionError", "UnknownTransactionCommitResult")))
        return is_transient or isinstance(error, ConnectionFailure) or self._is_conflict(error)

    def _is_conflict(self, error: BaseException) -> bool:
        return isinstance(error, _RowTaken) or getattr(error, "code", None) == _WRITE_CONFLICT

    def _attempt(self, work: Callable[[Any], T], attempt: Attempt, runs_handler: bool) -> T:
        if not self._is_checked:
            self.create_tables()
        # A bound session is used by every operation that names none, so a forgotten `session=` does no harm.
        with self._client.start_session() as session, session.bind(end_session=False):
            session.start_transaction(ReadConcern("snapshot"), _DURABLE, ReadPreference.PRIMARY)
            if attempt.lost_as_reader >= CONFLICTS_BEFORE_PRIORITY:
                # Others now conflict with this one, which would never finish if it is slow and they are quick.
                self._write_all(session, [_COUNT_READER])
            vars(session).update(commit_transaction=_refuse_to_end, abort_transaction=_refuse_to_end)
            token = commands.running.set(log := commands.CommandLog())
            try:
                result = work(session)
            finally:
                commands.running.reset(token)
                del vars(session)["commit_transaction"], vars(session)["abort_transaction"]
            if change := attempt.change():
                attempt.is_reader = self.serializable and log.has_unwritten_reads()
                self._write(session, *change, attempt)
            session.commit_transaction()
            return result

    def _read(self, session: ClientSession, call: BarrierCall) -> Found:
        ids = [f"row {row_key(call)}", f"horizon {call.participant}", _runs_id(call)]
        found = {document["_id"]: document for document in self._rows.find({"_id": {"$in": ids}}, session=session)}
        if (log := commands.running.get()) is not None:
            if not log:
                raise TransactionBroken("this version of PyMongo hides a handler's commands from the barrier")
            log.pop()
        row, horizon, runs = (found.get(id, {}) for id in ids)
        return Found(_stored(row) if row else None, horizon.get("horizon_ms", 0), runs.get("branches", ()))

    def _write(self, session: ClientSession, call: BarrierCall, row: StoredRow, attempt: Attempt) -> None:
        """Two transactions that write one of these documents conflict, so of two racing calls one runs again."""
        steps: list[Any] = [
            ReplaceOne({"_id": f"row {row_key(call)}"}, row._asdict() | {"finished": row.is_finished}, True)
        ]
        branch = f"{call.run} {call.branch}"
        if row.took_effect != (attempt.found is not None and branch in attempt.found.branches):
            change = {"$addToSet" if row.took_effect else "$pull": {"branches": branch}}
            steps.append(UpdateOne({"_id": _runs_id(call)}, change, upsert=True))
        self._write_all(session, [*steps, _COUNT_READER] if attempt.is_reader else steps)

    def _write_all(self, session: ClientSession, steps: list[Any]) -> None:
        try:
            self._rows.bulk_write(steps, session=session)
        except BulkWriteError as error:
            is_taken = any(one["code"] == _DUPLICATE_KEY for one in error.details["writeErrors"])
            raise _RowTaken if is_taken else error from None


class _RowTaken(PyMongoError):
    """Another call inserted the barrier's row first."""


def _stored(document: Mapping[str, Any]) -> StoredRow:
    return StoredRow(*map(document.__getitem__, StoredRow._fields))


def _runs_id(call: BarrierCall) -> str:
    return f"runs {call.participant} {call.transaction_id}"


def _refuse_to_end() -> NoReturn:
    raise TransactionBroken("a handler must not end its transaction; return to commit, or raise Refused to roll back")
