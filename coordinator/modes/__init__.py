"""The pure rules of each mode: no I/O, no clock and no randomness."""

from functools import cache
from importlib import import_module

from coordinator.modes.record import Transaction
from coordinator.modes.rules import Rules

# Imported on first use, so that nobody pays for the state language without running a machine.
_MODES = {
    "tcc": "tcc:TccRules",
    "saga": "saga:SagaRules",
    "undo": "undo:UndoRules",
    "machine": "machine.rules:MachineRules",
}
_VARIANTS = {"dtm-tcc": "dtm:DtmTccRules", "dtm-saga": "dtm:DtmSagaRules", "dtm-msg": "dtm:DtmMessageRules"}
MODE_NAMES = tuple(_MODES)


@cache
def _rules_class(mode: str) -> type[Rules]:
    module, name = (_MODES | _VARIANTS)[mode].split(":")
    found: type[Rules] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def rules_for(transaction: Transaction) -> Rules:
    return _rules_class(transaction.variant or transaction.mode)(transaction)
