"""The rules of `with client.transaction()`, without I/O.

Leaving the block normally means that the decision is commit. Leaving it with the caller's own exception means that
this block did not commit it and never will.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from tcc.client.base import BaseClient
from tcc.client.exchange import Flow
from tcc.client.operations import choose_id
from tcc.client.plans import Branch, Options
from tcc.client.views import Transaction, error_for
from tcc.errors import OutcomeError, OutcomeUnknown, RequestError, TCCError

C = TypeVar("C", bound=BaseClient)

# An abort only hastens what the transaction's timeout will do, so it is not worth holding up an exception for long.
ABORT_SECONDS = 3.0


class TriedNames:
    """The names of the branches that one block or handler has tried.

    The coordinator takes a second try under a name for a repeat of the first, and would reserve only once.
    """

    def __init__(self) -> None:
        self._claims: dict[str, object] = {}
        self.repeated: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._claims)

    @contextmanager
    def claim(self, name: str) -> Iterator[None]:
        """Raises if the name is taken. A try that fails frees its name, so that it can be repeated."""
        claim = object()
        if self._claims.setdefault(name, claim) is not claim:  # One atomic step, since threads may share a block.
            self.repeated.add(name)
            detail = f"a branch named {name!r} was already tried here; give each branch a name of its own"
            raise RequestError(400, "duplicate_branch", detail, "name")
        try:
            yield
        except BaseException:
            del self._claims[name]
            raise


class Block(Generic[C]):
    transaction: Transaction
    """The transaction as last seen: on entry, and after the block with its decision."""

    def __init__(self, client: C, id: str | None, options: Options) -> None:
        self.id = choose_id(id)
        self._client = client
        self._operations = client._operations
        self._options = options
        # Branches, asked for or stored, whose try this block has not seen succeed. They rule out a commit.
        self._unfinished: set[str] = set()
        self._tried = TriedNames()

    def _enter(self) -> Flow[None]:
        self.transaction = yield from self._operations().submit(id=self.id, open=True, **self._options)
        if self.transaction.aborted:
            raise error_for(self.transaction)
        self._unfinished = {name for name, branch in self.transaction.branches.items() if branch.parent is None}
        self._tried = TriedNames()

    def _try(self, branch: Branch) -> Flow[Any]:
        with self._tried.claim(branch.name):
            self._unfinished.add(branch.name)
            tried = yield from self._operations().add_branch(self.id, branch)
            self._unfinished.discard(branch.name)
            return tried.result

    def _exit(self, error: BaseException | None) -> Flow[None]:
        try:
            yield from self._commit() if error is None else self._abandon(error)
        except OutcomeError as outcome:
            if outcome.id == self.id:
                self.transaction = outcome.transaction
            raise

    def _commit(self) -> Flow[None]:
        failed = self._unfinished | self._tried.repeated
        if failed and not self.transaction.committed:
            message = f"the block ended without a successful try of {', '.join(sorted(failed))}"
            raise error_for((yield from self._operations().abort(self.id, message)))
        self.transaction = yield from self._operations().commit(self.id, tried=self._tried.count)

    def _abandon(self, error: BaseException) -> Flow[None]:
        """Returns if `error` should go on to the caller, and raises if it would mislead."""
        if isinstance(error, OutcomeError) and error.id == self.id:
            self.transaction = error.transaction
            return
        # The type alone: an exception's text may hold secrets.
        message = f"the caller raised {type(error).__name__}"
        try:
            if self.transaction.committed:
                raise RequestError(409, "already_committed", f"transaction {self.id} had already committed")
            self.transaction = yield from self._operations().abort(self.id, message, wait=ABORT_SECONDS)
        except TCCError as failure:
            if not (isinstance(failure, RequestError) and failure.code == "already_committed"):
                error.add_note(f"The abort of transaction {self.id} was not acknowledged; its timeout will abort it.")
            elif isinstance(error, Exception):
                raise failure from error
            else:  # An interrupt or a task's cancellation must go through.
                error.add_note(f"Transaction {self.id} had already committed.")
            return
        if isinstance(error, OutcomeUnknown) and error.id == self.id:
            raise error_for(self.transaction) from error
