"""Operators, who meddle at any moment, and the people whom pending steps await."""

import asyncio

from msgspec import Raw

from tcc.protocol import TRY
from tests.simulation.callers import TRANSACTIONS


class People:
    def __init__(self, world):
        self._world, self._chance, self._callers = world, world.chance, world.callers

    async def meddle(self, order, within):
        chance = self._chance
        await asyncio.sleep(chance.random() * within)
        acts = [self._abort, self._retry, self._repair, self._get, self._callers.submit, self._reuse_id]
        if not self._world.weather.purges:  # None of these requests names the run that it means.
            acts += [self._world.settler.help_out] * 2 + [self._undo] * (3 if _can_be_undone(order) else 0)
        if order.mode == "machine" and "recovery" in order.options:
            acts += [self._replace_input] * 5
        await chance.choice(acts)(order)

    async def approve(self, call, row):
        await asyncio.sleep(self._chance.random() * 3)
        action = f"branches/{call.part.name}/complete"
        if row.is_rejected:  # Someone else has been there first.
            return
        if self._world.weather.strikes(0.3) and not row.effects:
            row.is_rejected = row.is_being_refused = True
            status = await self._callers.post(call.order, action, {"refused": "no"})
            row.is_being_refused = False
            if status == 200:
                return
            # Only the answer may have been lost. No compensation would keep this step from taking effect now.
            if call.part.is_irreversible and self._world.history.records[call.run].transaction.reason:
                return
        if self._world.settler.do_by_hand(row, call.part, TRY):
            await self._callers.post(call.order, action, {"result": Raw(row.result)})

    async def _abort(self, order):
        await self._callers.post(order, "abort", {"wait": self._callers.wait()})

    async def _retry(self, order):
        await self._callers.post(order, "retry", {}, attempts=2)

    async def _replace_input(self, order):
        order.has_new_input = True
        await self._callers.post(order, "retry", {"input": {"x": self._chance.randint(0, 2)}}, attempts=2)

    async def _repair(self, order):
        part = self._chance.choice([*order.parts.values(), None])
        if part:
            repair = {"headers": {"Authorization": "new"}} if part.provider else {"url": "http://spare/moved"}
            await self._callers.post(order, "retry", {"branch": part.name, **repair}, attempts=2)

    async def _undo(self, order):
        await asyncio.sleep(self._chance.random() * 2)
        await self._callers.post(order, "undo", {"wait": self._callers.wait()})

    async def _get(self, order):
        path = f"{TRANSACTIONS}/{order.id}?wait={self._callers.wait()}"
        await self._callers.request(order, "get", "GET", path, b"", attempts=2)

    async def _reuse_id(self, order):
        if self._world.history.current(order.id) and not self._world.weather.purges:
            await self._callers.request(order, "impostor", "POST", TRANSACTIONS, order.body(0, timeout=99), attempts=2)


def _can_be_undone(order):
    """By the manual, the undo of a saga leaves a step with no compensation as it is. That of a machine is refused."""
    if order.mode == "saga":
        return not any(part.is_irreversible for part in order.submitted)
    return order.mode == "machine"
