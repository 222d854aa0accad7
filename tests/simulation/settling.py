"""The person who settles stuck work. They read the API's view and the books, and tell the coordinator by its API."""

import asyncio

from msgspec import Raw

from coordinator.core.adoption import UNREACHED_BRANCH
from tcc.barrier.rules import PHASES, RULES, Verdict
from tcc.protocol import CANCEL, COMPENSATE, TRY

ROUNDS_SECONDS = 2


class Settler:
    def __init__(self, world):
        self._world, self._chance, self._books, self._callers = world, world.chance, world.books, world.callers
        self._busy = set()  # Two people do not work on one transaction.

    async def clear_up(self):
        """Touches only what is shown as stuck and cannot end by itself, so that all else has to finish unaided."""
        while self._world.has_work():
            await asyncio.sleep(ROUNDS_SECONDS)
            for record in self._world.history.unsettled():
                if record.transaction.stuck:
                    self._world.start(self._visit(record.transaction, self._needs_person))

    async def help_out(self, order):
        """Settles a stuck call, though the coordinator might have finished it."""
        if record := self._world.history.current(order.id):
            await self._visit(record.transaction, lambda order, part, row, view, branch: branch["stuck"])

    def do_by_hand(self, row, part, phase):
        """Makes the phase take effect, unless it has or there is nothing to undo. False if it is too late for that."""
        if not part.is_guarded:
            if phase not in row.effects and (phase == TRY or TRY in row.effects):
                self._books.enter(row, part, phase)
            row.has_heard_cancel |= phase == CANCEL
            row.state = RULES[None, phase].state
            return True
        self._restore(row)
        rule = RULES[row.state, phase]
        if rule.verdict is Verdict.RUN:
            self._books.enter(row, part, phase)
        row.pass_to(rule.state, phase)
        return rule.verdict is not Verdict.REFUSE

    async def _visit(self, transaction, is_chosen):
        if transaction.id in self._busy:
            return
        self._busy.add(transaction.id)
        order = self._world.as_undo(self._world.order_of(transaction), transaction.id)
        if view := await self._callers.look_up(order):
            if view["stuck"] and view["mode"] == "machine" and view["state"] == "running":
                await self._callers.post(order, "abort", {"wait": 0})
            if view["stuck"] and not view["branches"] and view["state"] == "running":  # No copy was restored.
                self._world.counts["vouched for"] += 1
                await self._callers.post(order, "resolve", {"branch": UNREACHED_BRANCH, "note": "it never committed"})
            run = transaction.undo_of[1] if transaction.undo_of else view["run"]
            for branch in view["branches"]:
                part, row = order.parts.get(branch["name"]), self._books.rows[run, branch["name"]]
                if part and branch["operation"] and is_chosen(order, part, row, view, branch):
                    await self._settle(order, part, row, view, branch)
        self._busy.remove(transaction.id)

    def _needs_person(self, order, part, row, view, branch):
        is_lost = row.lost_state and not row.state
        has_run_before = self._books.earlier_effect(view["id"], view["run"], part.name)
        was_refused = row.refused_attempts and not part.is_guarded  # It says nothing of a lost send.
        lacks_result = part.provider and TRY not in part.deduplicates and branch["result"] is None
        is_helpless = is_lost or has_run_before or was_refused or lacks_result or row.is_rejected
        cannot_abort = any(one.is_irreversible for one in order.parts.values())
        is_rightly_held = branch["needs_operator"] and (not part.is_guarded or part.is_task or cannot_abort)
        return branch["stuck"] and (is_helpless or is_rightly_held)

    async def _settle(self, order, part, row, view, branch):
        phase = PHASES[branch["operation"]]
        async with row.lock:
            if view["state"] == "committing" and not part.is_guarded:
                row.is_rejected = False  # The saga can only go forward, so they ask the provider to accept the step.
            if not self._is_safe_to_touch(part, row, view, branch):
                return
            for stale in (TRY, phase):  # They wait until the calls that were sent so far have arrived or are lost.
                row.stopped[view["run"], stale] = branch["attempts"]
            if row.lost_state and not row.state and self._chance.random() < 0.5:
                self._restore(row)
                request = "retry", {}
            elif view["state"] == "aborting" or view["mode"] == "undo":
                request = self._undo(part, row, view, branch)
            elif phase == TRY:
                request = self._answer_for(part, row, view, branch)
            else:
                request = self._finish(part, row, branch, phase)
        self._world.note("operator", "settles", order.id, part.name, branch["operation"])
        self._world.counts[f"settled by {request[0].rpartition('/')[2]}"] += 1
        await self._callers.post(order, *request)

    def _is_safe_to_touch(self, part, row, view, branch):
        """Nobody does by hand what the coordinator is about to do again."""
        transaction = self._world.history.records[view["run"]].transaction
        progress = transaction.branches[part.name].progress
        now = (transaction.state, progress.operation, progress.attempts)
        if now != (view["state"], branch["operation"], branch["attempts"]):
            return False
        if progress.sender and progress.attempts in row.refused_attempts:  # The refusal is still on its way.
            return False
        if row.is_being_refused:  # So is that of another person.
            return False
        ends_by_itself = part.can_undo if part.is_task else view["state"] == "aborting"
        if branch["state"] in ("trying", "running") and ends_by_itself:
            return False
        # Without a result an undoing call cannot be sent, if its address needs one.
        is_unsendable = (
            part.provider == "cards" and branch["result"] is None and branch["operation"] in (CANCEL, COMPENSATE)
        )
        return branch["needs_operator"] or is_unsendable or PHASES[branch["operation"]] in part.deduplicates

    # Each of these puts the books right, and returns the request that tells the coordinator.

    def _answer_for(self, part, row, view, branch):
        """Settles a try or action."""
        if view["state"] == "running" and not row.effects and self._chance.random() < 0.6:
            if branch["last_error"].startswith("cannot abort"):
                return "abort", {"wait": 0}
            return self._tell_what_happened(part, row)
        if earlier := self._books.earlier_effect(view["id"], view["run"], part.name):
            if view["state"] != "running":
                row = self._books.rows[view["run"], part.name] = earlier
        else:
            self.do_by_hand(row, part, TRY)
        return self._tell_what_happened(part, row)

    def _undo(self, part, row, view, branch):
        is_in_doubt = branch["result"] is None and not part.is_guarded and view["mode"] != "undo"
        if is_in_doubt and not row.has_heard_cancel and self._chance.random() < 0.7:
            return self._tell_what_happened(part, row)
        row.is_rejected = True
        return self._finish(part, row, branch, CANCEL)

    def _finish(self, part, row, branch, phase):
        """Settles a confirm, cancel or compensation."""
        is_missing = row.effects == [TRY] and branch["result"] is not None and part.can_undo
        # A late copy of this request would force the call again, so it is made only when the network is calm.
        if branch["needs_operator"] and is_missing and self._world.weather.is_calm and self._chance.random() < 0.6:
            return "retry", {"branch": part.name, "force": True}
        self.do_by_hand(row, part, phase)
        return "resolve", {"branch": part.name, "note": "by hand"}

    def _tell_what_happened(self, part, row):
        action = f"branches/{part.name}/complete"
        if TRY in row.effects:
            return action, {"result": Raw(row.result)}
        row.is_rejected = True
        return action, {"refused": "it is not in the books"}

    def _restore(self, row):
        """Brings the barrier's row back from a backup."""
        row.state = row.state or row.lost_state
