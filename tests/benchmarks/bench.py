"""What a group works with: the options, throwaway databases and participants, and interleaved rounds."""

import itertools
from contextlib import ExitStack
from functools import cached_property, partial

from tests.benchmarks import nginx
from tests.benchmarks.figures import Figure, take_turns
from tests.support.databases import MariaDBServer, PostgresServer
from tests.support.pgbouncer import PgBouncer

WARM_UP_SECONDS = 0.3


class Bench(ExitStack):
    """Whatever it starts is stopped when its block ends."""

    def __init__(self, options, directory):
        super().__init__()
        self.options = options
        self.directory = directory
        self._numbers = itertools.count()
        self.code_variables = {"PYTHONPATH": str(options.code)}  # For a process that runs the code being measured.

    def start(self, context):
        return self.enter_context(context)

    def participants(self, *behaviours, **options):
        """By default, two that answer at once."""
        return self.start(nginx.Participants(self.directory, *behaviours or [nginx.AT_ONCE] * 2, **options))

    def sqlite(self):
        return f"sqlite:///{self.directory}/{next(self._numbers)}.db"

    def postgresql(self):
        return self._postgres.new_database()

    def pgbouncer(self):
        return self.start(PgBouncer(self._postgres)).new_database()

    def mariadb(self):
        return self._mariadb.new_database()

    def chosen_database(self):
        return getattr(self, self.options.store)()

    def databases(self):
        return {"SQLite": self.sqlite(), "PostgreSQL": self.postgresql(), "MariaDB": self.mariadb()}

    def rounds(self, *contenders, length=1.0):
        """The rounds of each contender, after a warm-up. `length` stretches or shortens a round."""
        seconds = self.options.seconds * length
        for contender in contenders:
            contender.measure(min(WARM_UP_SECONDS, seconds))
        return take_turns([partial(contender.measure, seconds) for contender in contenders], self.options.rounds)

    def rates(self, *contenders, length=1.0):
        measured = zip(contenders, self.rounds(*contenders, length=length), strict=True)
        return [Figure(contender.name, "/s", [one.rate for one in rounds]) for contender, rounds in measured]

    def latencies(self, *contenders, length=0.5):
        """The median latency of each round."""
        measured = zip(contenders, self.rounds(*contenders, length=length), strict=True)
        return [Figure(contender.name, "ms", [one.median_ms for one in rounds]) for contender, rounds in measured]

    @cached_property
    def _postgres(self):
        return self.start(PostgresServer(durable=True))

    @cached_property
    def _mariadb(self):
        return self.start(MariaDBServer(durable=True))
