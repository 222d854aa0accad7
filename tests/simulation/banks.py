"""Real participants on a barrier in memory, which write down every effect that they have."""

from collections import defaultdict

from tcc import Participant, Pending, Refused
from tcc.barrier.optimistic import Found, OptimisticBackend, row_key
from tcc.barrier.rules import PHASES


class MemoryBackend(OptimisticBackend):
    """A handler's session is a list of functions, which run if the call commits."""

    def __init__(self):
        super().__init__(external_effects=False)
        self.rows = {}

    def holds(self, participant, limit, after=None, finished=False):
        found = sorted(row.listed(key)[0] for key, row in self.rows.items() if finished or not row.is_finished)
        return [hold for hold in found if after is None or hold[:4] > after[:4]][:limit]

    def rows_of(self, participant, transaction_ids):
        return [row.listed(key) for key, row in self.rows.items() if key.split()[0] in transaction_ids]

    def horizon(self, participant):
        return 0

    advance_horizon = delete_finished = create_tables = None  # Nothing here is purged.

    def _attempt(self, work, attempt, runs_handler):
        result = work(writes := [])
        for write in writes:
            write()
        if change := attempt.change():
            self.rows[row_key(change[0])] = change[1]
        return result

    def _read(self, session, call):
        standing = (key.partition(" ") for key, row in self.rows.items() if row.took_effect)
        return Found(
            self.rows.get(row_key(call)), 0, [branch for id, _, branch in standing if id == call.transaction_id]
        )

    def _is_conflict(self, error):
        return False


class Banks:
    """A payload names the `amount`, and may ask the bank to refuse it, or to take its time."""

    def __init__(self, names, is_slow=lambda: True):
        self.effects = defaultdict(list)  # By id, run and branch: the phases that took effect, each with its amount.
        self.participants = {name: self._participant(name) for name in names}
        self._is_slow = is_slow

    def _participant(self, name):
        bank = Participant(name, MemoryBackend())
        for register in (bank.try_, bank.confirm, bank.cancel, bank.action, bank.compensate):
            register(self._post)
        bank.method("post")(self._post).compensate("undo_post")(self._post)
        return bank

    def _post(self, session, branch):
        phase, payload = PHASES[branch.operation], branch.payload
        if phase == "try" and payload.get("refuses"):
            raise Refused("the account is closed")
        if phase == "try" and payload.get("slow") and self._is_slow():
            raise Pending
        if phase == "try" or branch.result:
            effects = self.effects[branch.transaction_id, branch.run, branch.name]
            session.append(lambda: effects.append((phase, payload["amount"])))
        return {"opposite": -payload["amount"]} if phase == "try" else None
