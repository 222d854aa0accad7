"""The rules of each mode: no I/O, no clock and no randomness."""

from functools import cache
from importlib import import_module

from coordinator.core.inquiry import InquiryRules
from coordinator.core.mode import Mode
from coordinator.core.model import Transaction
from coordinator.core.rules import Rules
from coordinator.modes.erased import ErasedMachine

# Imported on first use, so that nobody pays for the state language without running a machine.
_MODES = {
    "tcc": "tcc:Tcc",
    "saga": "saga.mode:Saga",
    "undo": "undo:Undo",
    "machine": "machine.mode:MachineMode",
    "reconcile": "reconcile:Reconcile",
}
MODE_NAMES = tuple(_MODES)
LONG_SAGA = "long"  # The variant of a saga that has an input, waits, conditions or loops.


def rules_for(transaction: Transaction) -> Rules:
    if transaction.erased_at and transaction.mode == "machine":
        return Rules(ErasedMachine(transaction))
    mode = _mode_class(transaction.mode, transaction.variant)(transaction)
    return (InquiryRules if transaction.inquiry else Rules)(mode)


@cache
def _mode_class(mode: str, variant: str | None) -> type[Mode]:
    """A variant such as `NAME-saga` belongs to another coordinator's protocol, and is defined in `compat/NAME`."""
    if variant and variant != LONG_SAGA:
        found: type[Mode] = import_module(f"coordinator.compat.{variant.partition('-')[0]}.modes").MODES[variant]
    else:
        module, name = ("saga.long:LongSaga" if variant else _MODES[mode]).split(":")
        found = getattr(import_module(f"{__name__}.{module}"), name)
    return found
