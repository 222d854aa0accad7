"""A machine's run that was erased. It cannot be replayed without its data, and it has nothing left to do."""

from coordinator.core.events import Reply
from coordinator.core.mode import Mode
from coordinator.core.model import Branch


class ErasedMachine(Mode):
    def advance(self) -> None:
        pass

    def on_reply(self, branch: Branch, reply: Reply) -> None:
        pass
