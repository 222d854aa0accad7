"""PostgreSQL's primary is lost under load, and its synchronous standby takes over."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tcc import Aborted, Branch
from tcc.protocol import new_id
from tests.support.api import Guarded, ending
from tests.support.databases import PostgresServer
from tests.support.processes import wait_until
from tests.support.requirements import need

CALLERS, MOST_CALLS_EACH = 6, 500


class Standby(PostgresServer):
    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def _install_command(self):
        options = f"-D data -h 127.0.0.1 -p {self._primary.port} -U postgres -R --no-sync --checkpoint=fast"
        return [need("pg_basebackup", "postgresql"), *options.split()]


def test_every_answer_stays_true_across_a_failover(start, start_coordinator, recorder, tmp_path):
    primary = start(PostgresServer())
    standby = start(Standby(primary))
    primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.stop()
    primary.start()
    hosts = "&".join(f"host=127.0.0.1:{server.port}" for server in (primary, standby))
    coordinator = start_coordinator(database=f"postgresql://postgres@/postgres?{hosts}&target_session_attrs=read-write")
    stock, told, enough = Guarded(recorder, tmp_path, "stock"), {}, threading.Event()
    recorder.script("/no/try", 409)
    coordinator.client.retry_for = 120

    def call(caller):
        branches = [Branch(name, f"{recorder.url}/{name}") for name in ("stock", "no" if caller % 2 else "yes")]
        for _ in range(MOST_CALLS_EACH):
            id, answer = new_id(), "aborted"
            with suppress(Aborted):
                coordinator.client.run(branches, id=id)
                answer = "committed"
            told[id] = answer
            if enough.is_set():
                return

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = pool.map(call, range(CALLERS))
        try:
            wait_until(lambda: len(told) >= 30)
            primary.stop(crash=True)
            standby.execute("SELECT pg_promote()")
            before = len(told)
            wait_until(lambda: len(told) >= before + 30, "work on the new primary")
        finally:
            enough.set()
        list(callers)

    assert set(told.values()) == {"committed", "aborted"}
    for id, answer in told.items():
        finished = ending(coordinator, id)
        assert finished["state"] == answer
        stock.assert_agrees(finished)
    assert "Traceback" not in coordinator.output
