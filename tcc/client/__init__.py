"""Start transactions and follow them."""

from tcc.client.blocking import Client, OpenTransaction
from tcc.client.exchange import NoAnswer, Reply
from tcc.client.plans import Branch, Sleep, Step, Wait
from tcc.client.views import BranchState, BranchView, Reason, State, Transaction

__all__ = [
    "Branch",
    "BranchState",
    "BranchView",
    "Client",
    "NoAnswer",
    "OpenTransaction",
    "Reason",
    "Reply",
    "Sleep",
    "State",
    "Step",
    "Transaction",
    "Wait",
]
