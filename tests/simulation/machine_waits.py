"""Adds `Wait` states and task timeouts to random machines, sends their signals, and checks what they promise."""

import asyncio
import copy
import itertools
from collections import Counter, defaultdict

from coordinator.core import signals, waits
from coordinator.modes.machine.journal import notes_of
from tcc.protocol import Outcome
from tests.simulation.long_sagas import TOO_LATE
from tests.support.machines import catch

FIRST_SEED = 2_000_000  # From here on, every transaction is a machine with waits and timeouts.
OUTER, INNER = "Pause", "Inner"  # How the names of waits begin, in the main machine and in its sub-machine.
ROUNDING_SECONDS = 0.002


class MachineWaits:
    def __init__(self, world):
        self._world, self._chance, self._check = world, world.chance, world.check
        self._signals = set()
        self._late_attempts = defaultdict(set)  # By run and task: those that were sent after its Timeout.

    def add_to(self, definitions):
        """Returns changed copies, since other seeds share the definitions."""
        chance, definitions = self._chance, copy.deepcopy(definitions)
        is_called = any(state["Type"] == "SubStateMachine" for state in definitions["main"]["States"].values())
        for machine in definitions if is_called else ["main"]:
            definition, states = definitions[machine], definitions[machine]["States"]
            steps = [name for name in "ABC" if states.get(name, {}).get("Next")]
            for name in steps:
                if states[name]["Type"] == "ServiceTask" and chance.random() < 0.6:
                    states[name]["Timeout"] = chance.choice([0.25, 0.5, 3])  # Enough for a call in calm weather.
            places = [(definition, "StartState"), *((states[name], "Next") for name in steps)]
            count = chance.randint(0, 1) if machine != "main" else chance.randint(1, min(len(places), 3))
            for number, (source, edge) in enumerate(chance.sample(places, count)):
                name = f"{OUTER if machine == 'main' else INNER}{number}"
                states[name], source[edge] = self._new_wait(source[edge], states), name
        return definitions

    def _new_wait(self, then, states):
        chance, state = self._chance, {"Type": "Wait", "Next": then}
        if chance.random() < 0.25:
            return state | {"Seconds": chance.choice([0, 0.3, 2])}
        state["Signal"] = chance.choice("xy")
        self._signals.add(state["Signal"])
        if chance.random() < 0.7:
            state |= {"Timeout": chance.choice([0.05, 0.5, 3]), "OnTimeout": chance.choice(["fail", "continue"])}
        if chance.random() < 0.4:
            state["Catch"] = catch(chance.choice([then, *(name for name in ("Back", "No") if name in states)]))
        return state

    def start(self):
        for order, name in itertools.product(self._world.orders.values(), sorted(self._signals)):
            self._world.start(self._keep_sending(order, name))

    async def _keep_sending(self, order, name):
        """Each signal ends one wait, and a flow may wait many times."""
        world, chance = self._world, self._chance
        for number in itertools.count():
            await asyncio.sleep(chance.random() * (1 if world.weather.is_calm else chance.choice([0.5, 3])))
            record, id = world.history.current(order.id), f"{name}{number}"
            if record and record.transaction.finished_at and world.weather.is_calm:
                return
            sent = {"id": id, "refused" if world.weather.strikes(0.15) else "data": id}
            for _ in range(chance.choice([1, 1, 2])):
                await world.callers.post(order, f"signals/{name}", sent)

    def is_true_answer(self, order, name, sent, code):
        """Whether a signal's sender was told the truth. `code` is None if the signal was taken."""
        record = self._world.history.current(order.id)
        stored = [one.progress.data for one in signals.received(record.transaction, name)]
        self._world.counts[f"signal {code or 'taken'}"] += 1
        if code is None:
            return sent["id"] in stored
        if code == "already_signalled":  # It passes: a later copy is taken once the earlier signal has been used.
            return any(id != sent["id"] for id in stored)
        return code in TOO_LATE and sent["id"] not in stored and (code != "already_aborted" or record.aborts)

    def check_call(self, call, record):
        branch = record.transaction.branches[call.part.name]
        plan, progress = branch.plan, branch.progress
        self._check(not plan.is_wait, "machine: a wait was called:", call)
        may_be_given_up = call.part.can_undo and "recovery" not in call.order.options and not record.aborts
        if plan.timeout and may_be_given_up and self._world.now() > progress.started_at + plan.timeout:
            late = self._late_attempts[call.run, call.part.name]
            late.add(call.attempt)  # One may have been decided in time, and then have waited for its write.
            self._check(len(late) <= 1, "machine: a task is retried after its Timeout:", call)

    def check_record(self, record, before):
        transaction = record.transaction
        if transaction.undo_of:
            return
        branches, received = list(transaction.user_branches()), list(signals.received(transaction))
        ids = [signal.progress.data for signal in received]
        self._check(len(ids) == len(set(ids)), "machine: a signal was stored twice:", record)
        for old in signals.received(before) if before else ():
            self._check(old.progress.data in ids, "machine: a signal was lost:", record)
        unused = {one.plan.signal: one for one in received if not one.progress.closed}
        for branch in branches:
            old = before and before.branches.get(branch.name)
            has_ended = branch.progress.outcome is not None and not (old and old.progress.outcome is not None)
            if waits.is_open(branch):
                self._check_open(record, branch, unused, is_last=branch is branches[-1])
            elif branch.plan.is_wait and has_ended:
                self._check_end(record, branch)
            elif has_ended and "was not done within" in str(notes_of(branch).get("error")):
                self._world.counts["task timeout"] += 1
                is_due = self._has_passed(branch.progress.started_at + branch.plan.timeout)
                self._check(is_due, "machine: a task timed out early:", record)
        self._check_each_signal_ends_one_wait(record, branches, received)

    def _check_open(self, record, wait, unused, is_last):
        self._check(not (record.aborts or record.commits), "machine: a wait outlives the decision:", record)
        is_asking = record.transaction.inquiry and record.transaction.inquiry.is_open  # Nothing moves meanwhile.
        self._check(is_asking or wait.plan.signal not in unused, "machine: a wait ignores its signal:", record)
        # Sub-machines run side by side in a loop, and forward recovery goes back to a wait that has failed.
        if wait.name.startswith(OUTER) and "recovery" not in self._world.order_of(record.transaction).options:
            self._check(is_last, "machine: the flow has passed", wait.name, "in", record)

    def _check_end(self, record, wait):
        progress = wait.progress
        has_timed_out = progress.result == signals.TIMED_OUT or progress.error_code == "timeout"
        if has_timed_out or (wait.plan.sleep is not None and progress.outcome is Outcome.DONE):
            self._world.counts["wait timeout" if has_timed_out else "sleep"] += 1
            ends_at = progress.started_at + (wait.plan.timeout or wait.plan.sleep)
            self._check(self._has_passed(ends_at), "machine: a timer fired early:", record)
        for signal in (
            signals.received(record.transaction, wait.plan.signal) if has_timed_out and wait.plan.signal else ()
        ):
            was_there = not signal.progress.closed and signal.progress.started_at < ends_at
            self._check(not was_there, "machine: a wait timed out although its signal was stored:", record)

    def _check_each_signal_ends_one_wait(self, record, branches, received):
        used = [one for one in received if one.progress.closed and one.progress.outcome is Outcome.DONE]
        given = Counter((one.plan.signal, bytes(signals.result_with(one.progress.result))) for one in used)
        ended = [one for one in branches if one.plan.signal and one.progress.outcome is Outcome.DONE]
        taken = Counter(
            (one.plan.signal, bytes(one.progress.result)) for one in ended if one.progress.result != signals.TIMED_OUT
        )
        self._check(given == taken, "machine: the signals used are not those that ended waits:", record)

    def _has_passed(self, moment):
        return self._world.now() >= moment - ROUNDING_SECONDS
