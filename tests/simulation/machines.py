"""Random state machines, and how the participants of their tasks behave."""

import random
from functools import lru_cache

from tcc.protocol import ACTION
from tests.simulation.long_sagas import Pause
from tests.simulation.orders import Part
from tests.support.machines import random_machine

DEFINITIONS = 300


@lru_cache(maxsize=DEFINITIONS)
def definitions(number):
    """By name, in the order in which they can be published."""
    chance = random.Random(number)
    look = chance.choice([False, None])  # Whether a look-up says that it changes nothing.
    children = {"leaf": random_machine(chance, look=look)} if number % 3 == 0 else {}
    machines = children | {"main": random_machine(chance, list(children), look)}
    has_payouts, judges_refunds = chance.random() < 0.6, chance.random() < 0.5
    for definition in machines.values():
        for state in definition["States"].values():
            method = state.get("ServiceMethod")
            if method == "look" and has_payouts and not state["IsAsync"]:
                state |= {"ServiceMethod": "payout", "IsForUpdate": True}
            elif method == "undo_pay" and judges_refunds:
                state |= {"ServiceMethod": "refund", "Status": {"#root == 1": "SU"}}
    return machines


def add_parts(chance, order, transaction):
    """A machine's tasks and waits become known as it runs."""
    for branch in transaction.user_branches():
        if order.mode != "machine" or branch.name in (*order.parts, *(pause.name for pause in order.pauses)):
            continue
        if branch.plan.is_wait:
            order.pauses.append(Pause(branch.name, options={"timeout": branch.plan.timeout}))
        else:
            order.parts[branch.name] = _part(chance, branch.name, branch.plan)


def _part(chance, name, plan):
    method = plan.url_of(ACTION).rpartition("/")[2]
    return Part(
        name,
        options={"timeout": plan.timeout},
        is_task=True,
        can_undo=method == "pay",
        is_harmless=method not in ("pay", "payout"),
        refuses=chance.choice([0, 0, 0, 0.5]),
        pending=chance.choice([None] * (1 if plan.timeout else 9) + ["poll"]),
    )
