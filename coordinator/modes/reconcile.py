"""A linked transaction that ends the open branches of another, under its barrier keys. It commits by doing so."""

from coordinator.core import calls
from coordinator.core.events import Reply
from coordinator.core.mode import Mode
from coordinator.core.model import Branch
from coordinator.core.transitions import BranchState
from tcc.protocol import CANCEL, COMPENSATE, CONFIRM, TRY

MODE = "reconcile"
STATE_BEFORE = {CONFIRM: BranchState.TRIED, CANCEL: BranchState.TRIED, COMPENSATE: BranchState.DONE}


class Reconcile(Mode):
    """The transaction's `data` is the operation that every branch gets."""

    forward = TRY
    backward = CANCEL

    def advance(self) -> None:
        if self.record.unwind(self._end):
            self.record.finish()

    def on_reply(self, branch: Branch, reply: Reply) -> None:
        calls.after_decision(self.record, branch, reply)

    def _end(self, branch: Branch) -> bool:
        self.record.begin(branch, self.transaction.data)
        return True


def id_prefix(run: str) -> str:
    """Returns what the ids of a run's settlements start with. A number follows."""
    return f"{MODE}-{run}-"
