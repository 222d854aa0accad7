"""Makes real writes for the tests of a store."""

from msgspec import Raw

from coordinator.core.events import Replied, Reply
from coordinator.core.model import Branch, Plan, Progress, Transaction
from coordinator.engine.write_builder import WriteBuilder
from coordinator.modes import rules_for
from coordinator.store.records import Layout
from coordinator.store.values import Saved
from tcc.protocol import Outcome

DONE = Reply(Outcome.DONE, 200)


class Driven:
    """A transaction that a test drives through its rules and writes by hand."""

    def __init__(self, id, *, count=1, mode="tcc", at=1000.0, host="a", payload=b"{}", label_secret=b"", **fields):
        plans = [Plan(f"b{n}", f"http://{host}/x", Raw(payload)) for n in range(count)]
        for before, plan in zip(plans, plans[1:] if mode == "saga" else (), strict=False):
            plan.after = [before.name]
        branches = {plan.name: Branch(plan, Progress()) for plan in plans}
        self.transaction = Transaction(id, f"run-{id}", mode, at, branches=branches, **fields)
        self.rows = WriteBuilder(rules_for(self.transaction), None, Layout(), label_secret)
        self.now, self.calls = at, []

    def write(self, reply=None, node="node"):
        """Answers the calls in flight, and gives the next write."""
        for call in self.calls if reply else ():
            self.rows.rules.apply(Replied(call.branch, call.operation, call.attempt, reply), self.now)
        self.calls = self.rows.rules.plan_calls(self.now, node)
        write = self.rows.next_write(self.now, "node", keeps_timer=False)
        self.rows.last = write.row
        return write

    def finish(self, store):
        while not self.rows.rules.record.is_settled:
            assert store.save([self.write(DONE)]) == [Saved.YES]
