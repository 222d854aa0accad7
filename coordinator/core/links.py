"""Signed links. Each sends one signal or completes one step of one run, and needs no token.

The key is the run's own, so a link is worth nothing for any other run, even one with the same id.
"""

import hmac

from coordinator.core.model import Transaction

SIGNAL, STEP = "signals", "steps"
PREFIX = "/v1/links"


def path_for(transaction: Transaction, kind: str, name: str) -> str:
    return f"{PREFIX}/{transaction.id}/{kind}/{name}/{_signature(transaction, kind, name)}"


def is_signed(transaction: Transaction, kind: str, name: str, signature: str) -> bool:
    given = signature.encode(errors="replace")
    return bool(transaction.link_key) and hmac.compare_digest(given, _signature(transaction, kind, name).encode())


def _signature(transaction: Transaction, kind: str, name: str) -> str:
    message = f"{transaction.run} {kind} {name}".encode(errors="replace")
    return hmac.digest((transaction.link_key or "").encode(), message, "sha256").hex()[:32]
