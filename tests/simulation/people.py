"""Operators, who meddle at any moment and clear up what is rightly stuck, and the people whom pending steps await."""

import asyncio

from msgspec import Raw

from coordinator.modes.record import State
from tcc.protocol import ACTION, CANCEL
from tests.simulation.callers import TRANSACTIONS

ROUNDS_SECONDS = 2


class People:
    def __init__(self, world):
        self._world, self._chance, self._callers = world, world.chance, world.callers

    async def meddle(self, order, within):
        chance = self._chance
        await asyncio.sleep(chance.random() * within)
        acts = [self._abort, self._retry, self._repair, self._get, self._callers.submit, self._reuse_id]
        if not self._world.weather.purges:  # Neither request names the run that it means.
            acts += [self._resolve_any] + [self._undo] * (3 if order.mode in ("saga", "machine") else 0)
        if order.mode == "machine" and "recovery" in order.options:
            acts += [self._replace_input] * 5
        await chance.choice(acts)(order)

    async def approve(self, call, row):
        await asyncio.sleep(self._chance.random() * 3)
        action = f"branches/{call.part.name}/complete"
        if self._world.weather.strikes(0.3):
            row.is_rejected = True
            if await self._callers.post(call.order, action, {"refused": "no"}) == 200:
                return
        if self._world.participants.settle_by_hand(row, ACTION):
            await self._callers.post(call.order, action, {"result": Raw(row.result)})

    async def clear_up(self):
        """Touches only what the manual says needs a person, and only if it is shown as stuck."""
        while self._world.has_work():
            await asyncio.sleep(ROUNDS_SECONDS)
            for record in self._world.history.unsettled():
                transaction, order = record.transaction, self._world.order_of(record.transaction)
                if transaction.stuck and transaction.mode == "machine" and transaction.state is State.RUNNING:
                    await self._abort(order)
                for branch in transaction.user_branches():
                    if branch.progress.stuck and self._is_card_in_doubt(record, order, branch):
                        await self._settle(record, order, branch)

    def _is_card_in_doubt(self, record, order, branch):
        part = order.parts.get(branch.name)
        if not (part and part.is_card and not branch.progress.result):
            return False
        was_declined = self._world.participants.rows[record.transaction.run, branch.name].refused_attempts
        return not part.options["idempotent"] or record.transaction.undo_of or (was_declined and record.aborts)

    async def _settle(self, record, order, branch):
        transaction = record.transaction
        row = self._world.participants.rows[
            transaction.undo_of[1] if transaction.undo_of else transaction.run, branch.name
        ]
        operation = CANCEL if record.aborts else branch.progress.operation
        async with row.lock:
            self._world.note("operator", "settles", transaction.id, branch.name, "by hand:", operation)
            if not self._world.participants.settle_by_hand(row, operation):
                return
        if transaction.state is State.RUNNING:
            await self._callers.post(order, f"branches/{branch.name}/complete", {"result": Raw(row.result)})
        else:
            target = order if transaction.id == order.id else self._world.as_undo(order, transaction.id)
            await self._callers.post(target, "resolve", {"branch": branch.name, "note": "by hand"})

    async def _resolve_any(self, order):
        record = self._world.history.current(order.id)
        if record and record.transaction.state is not State.RUNNING:
            phase_two = ("confirming", "cancelling", "compensating") + (("running",) if record.commits else ())
            open_branches = [
                branch
                for branch in record.transaction.user_branches()
                if branch.progress.state in phase_two and branch.name in order.parts and branch.progress.failures
            ]
            if open_branches:
                await self._settle(record, order, self._chance.choice(open_branches))

    async def _abort(self, order):
        await self._callers.post(order, "abort", {"wait": self._callers.wait()})

    async def _retry(self, order):
        await self._callers.post(order, "retry", {}, attempts=2)

    async def _replace_input(self, order):
        order.has_new_input = True
        await self._callers.post(order, "retry", {"input": {"x": self._chance.randint(0, 2)}}, attempts=2)

    async def _repair(self, order):
        part = self._chance.choice([*order.parts.values(), None])
        if part and not part.is_card:
            await self._callers.post(order, "retry", {"branch": part.name, "url": "http://spare/moved"}, attempts=2)

    async def _undo(self, order):
        await asyncio.sleep(self._chance.random() * 2)
        await self._callers.post(order, "undo", {"wait": self._callers.wait()})

    async def _get(self, order):
        path = f"{TRANSACTIONS}/{order.id}?wait={self._callers.wait()}"
        await self._callers.request(order, "get", "GET", path, b"", attempts=2)

    async def _reuse_id(self, order):
        if self._world.history.current(order.id) and not self._world.weather.purges:
            await self._callers.request(order, "impostor", "POST", TRANSACTIONS, order.body(0, timeout=99), attempts=2)
