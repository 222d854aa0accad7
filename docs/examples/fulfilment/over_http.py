"""Fulfils an order through four HTTP services. Start `tcc serve`, then: python over_http.py http://shop:8000"""

import os
import sys

from tcc import Client, Step, Wait

DAY = float(os.environ.get("DAY", "86400"))


def fulfilment(shop: str) -> list[Step | Wait]:
    return [
        Step("charge", f"{shop}/payments", inputs={"amount": "input.amount"}),
        Wait("approval", signal="approved", when="input.amount > `500`"),
        # The warehouse posts to this link when it is ready. It needs no token.
        Step("pack", f"{shop}/warehouse", inputs={"parcels": "input.parcels", "callback": "links.packed"}),
        Wait("packed", timeout=DAY, on_timeout="continue"),
        Step("remind", f"{shop}/mail", when="packed.timed_out", compensate=None, harmless=True),
        Wait("packed_late", signal="packed", when="packed.timed_out", timeout=2 * DAY),
        Step("ship", f"{shop}/shipping", for_each="input.parcels", inputs={"parcel": "item"}),
    ]


if __name__ == "__main__":
    client = Client()
    order = client.submit(fulfilment(sys.argv[1]), input={"amount": 900, "parcels": ["p1", "p2"]}, name="fulfilment")
    client.signal(order.id, "approved", {"by": "finance"})
    print(client.wait(order.id).state)
