"""The transfers of a run, drawn from its seed before anything starts."""

import random
from dataclasses import dataclass
from decimal import Decimal

from tests.e2e.chaos.bank import ACCOUNTS, CLOSED_ACCOUNT

BANKS = 3
TILLS = 12  # The names that locks are taken on: few, so that sagas queue for them.
TCC_KINDS = {
    "one request": 6,
    "open": 2,
    "nested": 2,
    "withdrawn": 0.5,
    "abandoned": 0.5,
    "card": 2.5,
    "lost hold": 0.5,
}
SAGA_KINDS = {"chain": 3, "graph": 2, "pivot": 2, "locked": 2, "payout": 1.5, "refund": 2.5, "lost action": 0.5}
NEVER_COMMITTED = ("withdrawn", "abandoned", "lost hold")
MAY_NEED_A_PERSON = ("card", "payout", "refund")  # They can stay undecided, so their callers do not wait for long.


@dataclass(frozen=True)
class Leg:
    """One branch or step. A transfer's legs add up to nothing."""

    name: str
    bank: int
    account: int
    amount: Decimal
    after: tuple[str, ...] = ()
    pivot: bool = False
    foreign: bool = False  # It goes to an API that has no barrier and deduplicates nothing.
    can_undo: bool = True


@dataclass(frozen=True)
class Transfer:
    id: str
    kind: str
    legs: tuple[Leg, ...]
    locks: tuple[str, ...] = ()
    twice: bool = False  # Two callers send it at once.
    undo: bool = False  # If it commits, its caller has it undone.

    @property
    def is_saga(self):
        return self.kind in SAGA_KINDS


def draw_transfers(seed, count, without=()):
    rng = random.Random(f"transfers {seed}")
    weights = {kind: weight for kind, weight in (TCC_KINDS | SAGA_KINDS).items() if kind not in without}
    kinds = rng.choices(list(weights), list(weights.values()), k=count)
    return [_transfer(rng, f"transfer-{number}", kind) for number, kind in enumerate(kinds)]


def _transfer(rng, id, kind):
    locks = [f"till:{till}" for till in rng.sample(range(TILLS), rng.choice((1, 2)))] if kind == "locked" else []
    twice = kind not in ("open", *NEVER_COMMITTED) and rng.random() < 0.05
    undo_rate = {"payout": 0, "refund": 0.5, "lost action": 1}.get(kind, 0.15 if kind in SAGA_KINDS else 0)
    return Transfer(id, kind, _legs(rng, kind), tuple(locks), twice, rng.random() < undo_rate)


def _legs(rng, kind):
    def leg(name, amount, *after, refuses=0.04, **options):
        account = CLOSED_ACCOUNT if rng.random() < refuses else rng.randrange(ACCOUNTS)
        return Leg(name, rng.randrange(BANKS), account, amount, after, **options)

    amount, fee = (Decimal(rng.randint(1, most)).scaleb(-2) for most in (20_000, 300))
    match kind:
        case "nested":
            return leg("debit", -amount), leg("debit.credit", amount, "debit")
        case "chain" | "locked" | "lost action":
            return leg("debit", -amount), leg("credit", amount, "debit")
        case "graph":
            debit, charge = leg("debit", -amount), leg("charge", -fee)
            return debit, charge, leg("credit", amount, "debit"), leg("fee", fee, "charge", "credit")
        case "pivot":  # A refusal after the pivot would be retried for ever.
            charge, debit = leg("charge", -fee), leg("debit", -amount, "charge", pivot=True)
            return charge, debit, leg("payout", amount + fee, "debit", refuses=0)
        case "payout":
            return leg("debit", -amount), leg("payout", amount, "debit", can_undo=False)
        case "card":
            return leg("debit", -amount, foreign=True), leg("credit", amount, refuses=0.2)
        case "refund":
            return leg("debit", -amount, foreign=True), leg("credit", amount, "debit", refuses=0.2)
    return leg("debit", -amount), leg("credit", amount)
