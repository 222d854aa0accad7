"""The coordinator inside a program, with Python functions as saga steps."""

from coordinator.local.context import Context
from coordinator.local.coordinator import Coordinator
from coordinator.local.runs import SagaRun
from coordinator.local.saga import Saga
from tcc.client import Sleep, Wait

__all__ = ["Context", "Coordinator", "Saga", "SagaRun", "Sleep", "Wait"]
