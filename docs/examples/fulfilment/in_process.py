"""Fulfils an order with Python functions, and no server: python in_process.py"""

import os

from coordinator import Context, Coordinator, Saga, Wait

DAY = float(os.environ.get("DAY", "86400"))


def do(what: str, ctx: Context) -> None:
    """Stands in for a call to a service, which drops a repeat by its key."""
    print(what, ctx.idempotency_key)


def charge(ctx: Context) -> None:
    do(f"charge {ctx['amount']}", ctx)


def ship(ctx: Context) -> str:
    do(f"ship {ctx.item}", ctx)
    return f"label-{ctx.item}"


fulfilment = (
    Saga("fulfilment")
    .step(charge, undo=lambda ctx: do(f"refund {ctx['amount']}", ctx))
    .step(Wait("approval", signal="approved", when=lambda ctx: ctx["amount"] > 500))
    .step(lambda ctx: do("pack", ctx), undo=lambda ctx: do("unpack", ctx), name="pack")
    .step(Wait("packed", timeout=DAY, on_timeout="continue"))
    .step(lambda ctx: do("remind", ctx), name="remind", when="packed.timed_out", harmless=True)
    .step(Wait("packed_late", signal="packed", when="packed.timed_out", timeout=2 * DAY))
    .step(ship, undo=lambda ctx: do(f"recall {ctx.item}", ctx), for_each=lambda ctx: ctx["parcels"])
)

if __name__ == "__main__":
    with Coordinator("sqlite:///orders.db") as coordinator:
        order = coordinator.submit(fulfilment, {"amount": 900, "parcels": ["p1", "p2"]})
        coordinator.signal(order.id, "packed")  # It is early, and is kept.
        coordinator.signal(order.id, "approved", {"by": "finance"})
        print(coordinator.wait(order.id).results["ship"])
