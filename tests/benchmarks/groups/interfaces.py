"""Two-branch TCC on SQLite through each interface, with 64 callers.

gunicorn runs `create_app()` with 64 threads in one worker and in two, under wrk; and a Flask app that does nothing, in
one. `Client` (threads) and `AsyncClient` (tasks) call `tcc serve` from one other process, so their rates include their
own work. `Coordinator` is called by threads of its own process. DBOS runs as in `core`.
"""

from functools import partial

from tests.benchmarks import programs, systems, workloads
from tests.benchmarks.contenders import Contender


def run(bench):
    participants = bench.participants()
    workload = workloads.tcc(participants.urls)
    coordinator, store = systems.serve(bench), systems.Store(bench.sqlite())
    clients = systems.python_callers(bench, programs.clients, coordinator.url, participants.urls)
    program = systems.python_callers(bench, programs.in_process, store.url, participants.urls)
    witnesses = [store.witness(), participants.witness(workload.calls)]

    served, gunicorn, on_both_cores, empty, *others, dbos = rates = bench.rates(
        coordinator.under_wrk("tcc serve", workload, participants),
        systems.gunicorn(bench).under_wrk("gunicorn", workload, participants),
        systems.gunicorn(bench, workers=2).under_wrk("gunicorn, two workers", workload, participants),
        systems.empty_flask_app(bench).under_wrk("gunicorn, empty Flask app", workload, None),
        coordinator.under_callers("Client", clients, "blocking", workload, participants),
        coordinator.under_callers("AsyncClient", clients, "async", workload, participants),
        Contender("Coordinator in-process", partial(program.drive, "tcc", systems.CALLERS), witnesses),
        systems.Dbos(bench, "tcc", participants).contender("DBOS"),
    )
    yield from rates
    yield gunicorn.over(dbos, at_least=25)
    yield from (on_both_cores.over(dbos), empty.over(dbos))
    yield from (other.over(served) for other in (gunicorn, *others))
