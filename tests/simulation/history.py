"""Everything that has ever been durable, read from the store after each commit."""

from dataclasses import dataclass, field

from coordinator.core.model import Transaction
from coordinator.core.transitions import ABORT_DECIDED, COMMIT_DECIDED, BranchState
from coordinator.store.records import Opened

_VERSIONS = "SELECT run, version, owner IS NULL FROM tcc_transactions ORDER BY id"
_RECORD = "SELECT record FROM tcc_transactions WHERE run = ?"
_PARTS = "SELECT data FROM tcc_parts WHERE run = ? AND number >= ? AND number < ? ORDER BY number"


@dataclass
class Record:
    """One run of one id."""

    transaction: Transaction
    stored_at: float
    version: int = 0
    is_settled: bool = False
    is_purged: bool = False
    states: set = field(default_factory=set)
    branch_states: set = field(default_factory=set)
    branch_outcomes: set = field(default_factory=set)

    @property
    def commits(self):
        return self.transaction.state in COMMIT_DECIDED

    @property
    def aborts(self):
        return self.transaction.state in ABORT_DECIDED

    def has_skipped(self, name):
        """Whether the step was skipped, or the loop that it would be an element of."""
        return (name.partition(".")[0], BranchState.SKIPPED) in self.branch_states

    def __str__(self):
        transaction = self.transaction
        branches = (
            f"{name} {one.progress.state}" + (f" at {one.progress.sender}" if one.progress.sender else "")
            for name, one in transaction.branches.items()
        )
        reason = f" ({transaction.reason.code})" if transaction.reason else ""
        stuck = " stuck" if transaction.stuck else ""
        return f"{transaction.id} v{self.version} {transaction.state}{reason}{stuck}: {', '.join(branches)}"


class History:
    def __init__(self, world):
        self.records = {}  # By run.
        self._world = world

    def of(self, id):
        return [record for record in self.records.values() if record.transaction.id == id]

    def current(self, id):
        return next((record for record in self.of(id) if not record.is_purged), None)

    def unsettled(self):
        return [record for record in self.records.values() if not record.is_settled]

    def catch_up(self):
        """Each record that has changed, with its transaction as it was before."""
        world, changes = self._world, []
        rows = world.store.sqlite.execute(_VERSIONS).fetchall()
        for run, version, is_settled in rows:
            record = self.records.get(run)
            if record is None or record.version != version:
                before, transaction = record and record.transaction, self._read(run)
                record = self.records.setdefault(run, Record(transaction, world.now()))
                record.transaction, record.version, record.is_settled = transaction, version, bool(is_settled)
                record.states.add(transaction.state)
                for name, branch in transaction.branches.items():
                    record.branch_states.add((name, branch.progress.state))
                    record.branch_outcomes.add((name, branch.progress.outcome))
                world.note("store", record)
                changes.append((record, before))
        present = {row[0] for row in rows}
        for run, record in self.records.items():
            if run not in present and not record.is_purged:
                record.is_purged = True
                world.note("store", record.transaction.id, "is purged")
                world.check(record.is_settled, "promise 2: deleted while unfinished:", record)
        return changes

    def _read(self, run):
        sqlite = self._world.store.sqlite
        opened = Opened(sqlite.execute(_RECORD, [run]).fetchone()[0])
        parts = sqlite.execute(_PARTS, [run, opened.parts.start, opened.parts.stop]) if opened.parts else ()
        return opened.assemble([data for (data,) in parts])[0]
