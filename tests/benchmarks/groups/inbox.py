"""How fast a subscriber with default settings empties its queue on a throwaway RabbitMQ.

Its handler inserts one row. The messages have 1,000 keys, and are published while its process is paused. A turn lasts
until the last row is committed. SQLite is in WAL mode.
"""

import signal
import time

import sqlalchemy as sa

from tcc.events.brokers import Message, open_broker
from tcc.protocol import format_time, new_id
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.figures import Round
from tests.benchmarks.groups.queues import consumer
from tests.benchmarks.workloads import encode, payload
from tests.support.broker import RabbitMQServer
from tests.support.processes import wait_until

MESSAGES_PER_SECOND = 1000  # Roughly: it makes a turn about as long as was asked.
KEYS = 1000
POLL_SECONDS = 0.02


def run(bench):
    broker = bench.start(RabbitMQServer())
    inboxes = {name: Inbox(bench, broker.new_url(), url) for name, url in bench.databases().items()}
    yield from bench.rates(*(inbox.contender(f"Inbox on {name}") for name, inbox in inboxes.items()))


class Inbox:
    def __init__(self, bench, broker_url, database):
        self._engine = sa.create_engine(database, isolation_level="AUTOCOMMIT")
        self._broker = open_broker(broker_url)
        bench.callback(self._engine.dispose)
        bench.callback(self._broker.close)
        with self._engine.connect() as connection:
            if self._engine.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("CREATE TABLE invoices (id VARCHAR(64) PRIMARY KEY)")
        self.process = consumer(bench, "subscribe", broker_url, database)

    def contender(self, name):
        self.process.wait_for_output("declared")
        return Contender(name, self._drain, [Witness("rows were inserted", self._rows)])

    def _drain(self, seconds):
        count, body, now = round(MESSAGES_PER_SECOND * seconds), encode(payload()), format_time(time.time())
        headers = ({"TCC-Key": str(number % KEYS), "TCC-Published": now} for number in range(count))
        wanted = self._rows() + count
        self.process.signal(signal.SIGSTOP)
        self._broker.publish([Message(new_id(), "order.created", body, one) for one in headers])
        began = time.perf_counter()
        self.process.signal(signal.SIGCONT)
        wait_until(lambda: any(time.sleep(POLL_SECONDS) or self._rows() >= wanted for _ in range(500)), "the rows")
        return Round(count, time.perf_counter() - began)

    def _rows(self):
        with self._engine.connect() as connection:
            return connection.scalar(sa.text("SELECT COUNT(*) FROM invoices"))
