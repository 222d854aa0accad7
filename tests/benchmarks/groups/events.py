"""The outbox relay, on a throwaway RabbitMQ.

The relay empties an outbox on each database, in turns with the bare client publishing the same persistent messages with
500 confirms outstanding. The messages have 1,000 keys, and in one case all the same key, whose order has to be kept.
The delay is from a commit to the delivery, one message at a time.
"""

from tests.benchmarks.figures import Figure
from tests.benchmarks.relay import measure_relay
from tests.support.broker import RabbitMQServer

MESSAGES_PER_SECOND = 2000  # Roughly: it makes a turn about as long as was asked.


def run(bench):
    broker = bench.start(RabbitMQServer())
    messages = round(MESSAGES_PER_SECOND * bench.options.seconds)

    def measure(database, **options):
        url = broker.new_url()
        return [measure_relay(url, database, rounds=1, **options) for _ in range(bench.options.rounds)]

    for name, database in bench.databases().items():
        rounds = measure(database, messages=messages, samples=10)
        relay = Figure(f"Relay from {name}", "/s", [one["relay_per_second"] for one in rounds])
        bare = Figure(f"Bare client beside {name}", "/s", [one["bare_per_second"] for one in rounds])
        yield from (relay, bare, relay.over(bare, f"{relay.name} ÷ bare client", at_least=0.5))
        yield Figure(f"Commit to delivery from {name}", "ms", [one["idle_median_ms"] for one in rounds], at_most=50)
    rounds = measure(bench.sqlite(), messages=messages // 10, keys=1, samples=1)
    yield Figure("Relay from SQLite, one key", "/s", [one["relay_per_second"] for one in rounds])
