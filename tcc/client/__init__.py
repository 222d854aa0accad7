"""Start transactions and follow them."""

from tcc.client.blocking import Client, OpenTransaction
from tcc.client.exchange import NoAnswer, Reply
from tcc.client.plans import Branch, Step
from tcc.client.views import BranchView, Reason, Transaction

__all__ = ["Branch", "BranchView", "Client", "NoAnswer", "OpenTransaction", "Reason", "Reply", "Step", "Transaction"]
