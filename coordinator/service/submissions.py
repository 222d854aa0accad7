"""Turns a submission into a new transaction, or refuses it before anything is stored."""

import os

from msgspec import Struct

from coordinator.core import runs
from coordinator.core.model import Transaction
from coordinator.engine.engine import Engine
from coordinator.service import destinations, long_steps
from tcc.errors import RequestError

LONG_INPUTS_LENGTH = 4000  # More expressions than this are compiled off the loop.


class Submission(Struct):
    """The command to start a transaction."""

    transaction: Transaction  # As the caller described it. `accept` sets its run and its times.
    timeout: float | None
    wait: float
    machine: str | None
    recovery: str | None
    is_default_timeout: bool = False
    host: str | None = None  # By which the caller reached the coordinator.


def new_run() -> str:
    return os.urandom(12).hex()


async def accept(engine: Engine, submission: Submission) -> Transaction:
    """Checks the addresses and the order of the steps, and returns the transaction, ready to be stored."""
    new = submission.transaction
    if new.id.startswith((f"undo-{engine.origin}", f"reconcile-{engine.origin}")):
        raise RequestError(400, "invalid", "Ids of this form are kept for undos and settlements.", "id")
    new.run, new.created_at = runs.name_run(engine.origin, new, new_run()), engine.clock.now()
    new.deadline = submission.timeout and new.created_at + submission.timeout
    if new.deadline and submission.is_default_timeout:
        new.extended_until = new.created_at
    if new.notify:
        engine.dispatcher.check_address(new.notify, "notify")
    for position, branch in enumerate(new.branches.values()):
        destinations.check_plan(engine, branch.plan, f"branches.{position}.")
    if new.mode == "saga":
        steps = [branch.plan for branch in new.branches.values()]
        length = sum(len(text) + 20 for step in steps for text in step.inputs.values())
        if new.variant:
            length += sum(len(step.when or "") + len(step.for_each or "") for step in steps) + len(new.input) // 64
        if length > LONG_INPUTS_LENGTH:
            await engine.offload(long_steps.check, new, engine.settings, submission.host)
        else:
            long_steps.check(new, engine.settings, submission.host)
    if submission.machine:
        from coordinator.service import machine_versions, machines  # The state language loads only where it is used.

        instance = await machines.new_instance(engine, submission.machine, new.input, submission.recovery, new.version)
        new.input, new.version = instance.encode(), instance.versions[instance.machine].number
        new.team = machine_versions.team_of(engine, submission.machine)  # Also if a trigger or an admin starts it.
    return new
