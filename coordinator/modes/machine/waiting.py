"""A machine's `Wait` states, and the signals that end them. Each signal ends one wait."""

from coordinator.core import signals, waits
from coordinator.core.commands import Signal
from coordinator.core.events import Reply
from coordinator.core.model import Branch, Problem
from coordinator.core.record import Record
from coordinator.modes.machine.definition import Machine, State
from coordinator.modes.machine.replay import Replay
from coordinator.modes.machine.validation import onward_edges, reach
from tcc.protocol import Outcome


class Waiting:
    def __init__(self, record: Record, replay: Replay) -> None:
        self._record = record
        self._replay = replay

    def signal_names(self) -> set[str]:
        return {name for machine in self._machines().values() for name in _signals_in(machine)}

    def keep(self, command: Signal) -> None:
        """Stores a signal, or raises `RequestError`."""
        transaction = self._record.transaction
        if command.name not in (known := self.signal_names()):
            raise signals.unknown(command, known)
        if signals.is_repeat(transaction, command):
            return
        may_be_awaited = self._record.is_undecided and command.name in self._signals_ahead()
        if self._unused(command.name) or (not may_be_awaited and any(signals.received(transaction, command.name))):
            raise signals.conflict(command)
        if not may_be_awaited:
            raise signals.too_late(transaction, command.name)
        signals.keep(self._record, command)

    def next_signalled(self) -> tuple[Branch, Reply] | None:
        """Finds a wait whose signal has come, and what it comes to."""
        record = self._record
        for branch in filter(waits.is_open, record.waiting.values()):
            if branch.plan.signal and (signal := self._unused(branch.plan.signal)):
                record.edit(signal).closed = True
                return self._ending(branch, signals.as_reply(signal))
        return None

    def next_to_end(self) -> tuple[Branch, Reply] | None:
        """Like `next_signalled`, but also finds a wait whose time is up."""
        if signalled := self.next_signalled():
            return signalled
        if branch_at_end := next(iter(waits.expired(self._record)), None):
            reply = waits.reply_at_end(branch_at_end)
            branch_at_end.progress.error_code = reply.code
            return self._ending(branch_at_end, reply)
        return None

    def _ending(self, branch: Branch, reply: Reply) -> tuple[Branch, Reply]:
        if reply.outcome is Outcome.REFUSED:  # Under forward recovery the wait can get stuck, and must say why.
            self._record.note_problem(branch, Problem(reply.code or "refused", reply.message))
        return branch, reply

    def _unused(self, name: str) -> Branch | None:
        return next((one for one in signals.received(self._record.transaction, name) if not one.progress.closed), None)

    def _signals_ahead(self) -> set[str]:
        """Returns the signals of the states that the flow is in or may still reach."""
        root, machines = self._replay.flow.root, self._machines()
        if root.open_visit is None or self._replay.recovers_forward:  # It may go back to a state that has failed.
            return self.signal_names()
        states: list[State] = [
            root.machine.states[name] for name in reach([root.open_visit.state.name], onward_edges(root.machine))
        ]
        calls = {name: sorted(machine.sub_machines()) for name, machine in machines.items()}
        inner = reach([state.machine for state in states if state.machine], calls)
        return {state.signal for state in states if state.signal}.union(*(_signals_in(machines[one]) for one in inner))

    def _machines(self) -> dict[str, Machine]:
        return {name: version.machine for name, version in self._replay.instance.versions.items()}


def _signals_in(machine: Machine) -> set[str]:
    return {state.signal for state in machine.states.values() if state.signal}
