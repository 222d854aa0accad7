"""Promises 1 to 5, checked at every call and every commit against what the participants really did."""

from itertools import combinations

from coordinator.core.transitions import FINISHED, BranchState, State
from tcc import exact_json
from tcc.protocol import CANCEL, CONFIRM, TRY, Outcome
from tests.simulation.books import AMOUNT

NEXT_STATES = {
    State.RUNNING: set(State),
    State.COMMITTING: {State.COMMITTING, State.COMMITTED},
    State.COMMITTED: {State.COMMITTED},
    State.ABORTING: {State.ABORTING, State.ABORTED},
    State.ABORTED: {State.ABORTED},
}


class Promises:
    def __init__(self, world):
        self._world = world
        self._check, self._records, self._rows = world.check, world.history.records, world.books.rows
        self._sent = {}  # The first call, by run, branch and phase.
        self._keys = {}

    # At every call.

    def check_call(self, call):
        record = self._records.get(call.sender)
        self._check(record, "promise 2: sent before its transaction was stored:", call)
        if call.operation == "notify":
            told = exact_json.loads(call.body)["state"]
            self._check(told in FINISHED and told == record.transaction.state, "promise 1: notified", told, record)
            return
        phase = call.phase
        branch = record.transaction.branches.get(call.part.name)
        self._check(branch and branch.progress.started_at, "promise 2: sent before it was marked started:", call)
        if phase == TRY:
            self._check_forward(call, record)
        elif phase == CONFIRM:
            self._check(record.commits, "promise 1: sent before a durable commit:", call)
        else:
            self._check_backward(call, record)
        self._check_bytes(call, phase, record)

    def _check_forward(self, call, record):
        if self._world.waits:
            self._world.waits.check_call(call, record)
        for name in call.part.after if call.order.mode == "saga" else ():
            is_done = TRY in self._rows[call.run, name].effects or record.has_skipped(name)
            self._check(is_done, "a step was sent before", name, "was done:", call)
        if record.transaction.locks:
            has_locks = ("@locks", BranchState.DONE) in record.branch_states
            self._check(has_locks, "locks: sent without them:", call)

    def _check_backward(self, call, record):
        is_undo = record.transaction.undo_of and self._records[call.run].transaction.state is State.COMMITTED
        self._check(record.aborts or is_undo, "promise 1: sent before a durable abort:", call)
        for name, branch in record.transaction.branches.items():
            after = branch.plan.after if call.order.mode == "machine" else self._ancestors(call.order, name)
            if call.part.name in after:
                self._check(self._is_undone(call.order, call.run, name), "promise 2:", call, "overtook", name)

    def _check_bytes(self, call, phase, record):
        part, first = call.part, self._sent.setdefault((call.run, call.part.name, phase), call)
        identity = (call.run, part.name, phase)
        is_own_key = first.key == call.key and self._keys.setdefault(call.key, identity) == identity
        self._check(is_own_key, "promise 4: the key is not that of one operation:", call)
        if call.order.has_new_input and self._rows[call.run, part.name].result in (b"", b"0"):
            first = self._sent[identity] = call  # An operator's input may go to a task that has had no effect.
        self._check(first.body == call.body, "promise 2: the body changed:", call, first.body, call.body)
        if {"body", "method"} & set(part.options.get(call.operation) or ()):
            expected = b'{"amount":%s}' % AMOUNT if phase == CONFIRM else b""
        elif part.input_from:
            states = {state for name, state in self._records[call.run].branch_states if name == part.input_from}
            has_result = BranchState.DONE in states or BranchState.RESOLVED not in states
            expected = b'%s,"amount":%s}' % (part.payload[:-1], AMOUNT if has_result else b"null")
        elif call.order.mode == "machine":  # Its one number is the input's, or a task's result.
            expected = call.body.replace(b"1.1}", b"1.10}")
        else:
            expected = part.payload
        self._check(call.body == expected, "promise 5:", call, "carries", call.body)

    # At every commit.

    def check_record(self, record, before):
        transaction = record.transaction
        order = self._world.order_of(transaction)
        run = transaction.undo_of[1] if transaction.undo_of else transaction.run
        if before is not None:
            self._check(transaction.state in NEXT_STATES[before.state], "promise 1: was", before.state, "now", record)
            for name, old in before.branches.items():
                new = transaction.branches.get(name)
                begins_again = old.plan.is_wait and order.mode == "machine" and "recovery" in order.options
                is_kept = new and (begins_again or old.progress.started_at in (None, new.progress.started_at))
                self._check(is_kept, "promise 2: the start of", name, "was forgotten:", record)
        for branch in transaction.user_branches():
            if not (branch.plan.is_wait or branch.plan.for_each):
                self._check_claims(record, branch, self._rows[run, branch.name])
        if transaction.state is State.ABORTED or (transaction.undo_of and transaction.state is State.COMMITTED):
            self._check_all_undone(record, order, run)
        if record.aborts and not (before and before.state is not State.RUNNING):
            self._check_abort(record, order)
        elif record.commits and not transaction.undo_of and not (before and before.state is transaction.state):
            self._check_commit(record, order)
        if transaction.locks:
            self._check_locks()

    def _check_claims(self, record, branch, row):
        progress = branch.progress
        match progress.state:
            case BranchState.TRIED | BranchState.DONE | BranchState.CONFIRMING:
                is_true = TRY in row.effects or record.transaction.undo_of
            case BranchState.CONFIRMED:
                is_true = CONFIRM in row.effects or not branch.plan.has_call(CONFIRM)
            case BranchState.CANCELLED | BranchState.COMPENSATED:
                is_true = row.is_undone
            case BranchState.REFUSED:
                is_true = row.refused_attempts or row.is_rejected
            case _:
                is_true = True
        self._check(is_true, "promise 3:", branch.name, "is really", row.state, "in", record)
        self._check(not progress.result or bytes(progress.result) == row.result, "promise 5: a result changed:", record)

    def _check_commit(self, record, order):
        transaction = record.transaction
        self._check(order.wants_commit, "promise 1: committed unasked:", record)
        for branch in transaction.user_branches():
            row = self._rows[transaction.run, branch.name]
            if transaction.mode == "tcc":
                self._check(row.holds_something, "promise 3: committed without", branch.name, record)
            elif branch.plan.pivot and not transaction.forward:
                self._check(row.holds_something, "promise 3: committed without its pivot:", record)
            if transaction.mode == "tcc" and (parent := branch.plan.parent):
                is_listed = branch.name in self._rows[transaction.run, parent].children
                self._check(is_listed, "promise 4: committed with the orphan", branch.name, record)

    def _check_abort(self, record, order):
        transaction = record.transaction
        if transaction.reason.code == "timeout":
            limits = [one.options.get("timeout") for one in (order, *order.parts.values(), *order.pauses)]
            is_late = transaction.decided_at - transaction.created_at > min(filter(None, limits)) - 0.001
            self._check(is_late, "timed out early:", record)
        for branch in transaction.user_branches():
            if branch.plan.pivot and (transaction.run, branch.name, TRY) in self._sent:
                self._check(branch.progress.outcome is Outcome.REFUSED, "promise 3: pivot in doubt:", record)

    def _check_all_undone(self, record, order, run):
        for sent_run, name, phase in self._sent:
            if sent_run == run and phase == TRY:
                self._check(self._is_undone(order, run, name), "promise 2:", name, "was not undone:", record)

    def _is_undone(self, order, run, name):
        part, row = order.parts.get(name), self._rows[run, name]
        if part is None or not part.can_undo or (run, name, TRY) not in self._sent:
            return True
        if order.mode == "machine":  # A task that certainly failed is not compensated.
            return not row.holds_something
        return row.is_undone if part.is_guarded else not row.holds_something

    def _ancestors(self, order, name):
        direct = order.parts[name].after if name in order.parts else []
        return direct + [ancestor for parent in direct for ancestor in self._ancestors(order, parent)]

    def _check_locks(self):
        unfinished = [
            one for one in self._records.values() if one.transaction.locks and not one.transaction.finished_at
        ]
        for first, second in combinations(unfinished, 2):  # In the order in which they were stored.
            if set(first.transaction.locks) & set(second.transaction.locks) and _holds_locks(second):
                self._check(not _holds_locks(first), "locks: held by both", first, "and", second)
                self._check(second.transaction.created_at <= first.stored_at + 0.002, "locks:", second, "passed", first)

    # Once the last stray copy of a call has arrived.

    def check_end(self):
        for run, record in self._records.items():
            transaction = record.transaction
            order = self._world.order_of(transaction)
            if transaction.undo_of or record.aborts:
                self._check_all_undone(record, order, transaction.undo_of[1] if transaction.undo_of else run)
            elif not self._world.history.of(f"undo-{run}"):
                for name in transaction.branches:
                    self._check(CANCEL not in self._rows[run, name].effects, "promise 1:", name, "undone in", record)
            if transaction.notify:
                is_resolved = ("@notify", BranchState.RESOLVED) in record.branch_states
                self._check(run in self._world.participants.notified or is_resolved, "nobody was notified:", record)


def _holds_locks(record):
    return ("@locks", BranchState.DONE) in record.branch_states
