"""The coordinator's own shortages, stops and deaths slow work or turn it away, and never abort it."""

import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from coordinator.store import nodes
from coordinator.store.sql.store import SqlStore
from tcc.protocol import MAX_REPLY_BYTES, MAX_TOTAL_BYTES
from tests.e2e.chaos import limits, restarts
from tests.e2e.chaos.crowd import Crowd, peak_megabytes, send, server_with_limit
from tests.support.api import ending, post, tcc
from tests.support.processes import wait_until

pytestmark = pytest.mark.long


def test_a_backlog_of_large_sagas_is_loaded_only_as_far_as_max_active_allows(start_coordinator):
    coordinator = start_coordinator(max_active=2000)
    at_start = peak_megabytes(coordinator)

    assert limits.within(100, limits.drain_backlog(coordinator, 200)) == {"committed": 200}
    assert peak_megabytes(coordinator) - at_start < 150


def test_the_largest_transaction_runs_and_can_be_read(start_coordinator):
    coordinator = start_coordinator()

    view = limits.within(100, limits.run_largest(coordinator, branches=100, readers=3))

    kept = [branch for branch in view["branches"] if branch["result"]]
    assert (view["state"], len(kept)) == ("committed", MAX_TOTAL_BYTES // MAX_REPLY_BYTES)
    assert "results would pass" in json.dumps([branch["history"] for branch in view["branches"]])
    assert peak_megabytes(coordinator) < limits.MOST_MEGABYTES


@pytest.mark.parametrize("kind", ["serve", "gunicorn"])
def test_more_callers_than_descriptors_abort_nothing(start, tmp_path, kind):
    server = start(server_with_limit(kind, f"sqlite:///{tmp_path}/store.db", 512))
    limits.within(60, Crowd(server.port).ask("GET", "/readyz"))

    states, statuses = limits.within(100, limits.flood(server, callers=550, delay=0.05))

    assert (states, limits.complaints(server)) == ({"committed": 550}, [])
    assert set(statuses) <= {200, 202, 503}


@pytest.mark.parametrize(("kind", "callers"), [("serve", 96), ("gunicorn", 64)])
def test_callers_who_hang_up_free_their_places(start, recorder, tmp_path, kind, callers):
    server = start(server_with_limit(kind, f"sqlite:///{tmp_path}/store.db", 512))
    recorder.script("/a/action", 202)

    async def story():
        waiting = [tcc(recorder, "a", mode="saga", wait=60, retry={"interval": 60}) for _ in range(callers)]
        connections = [await send(server.port, "POST", limits.SUBMIT, body) for body in waiting]
        await asyncio.to_thread(recorder.wait_for, "/a/action", callers)
        for _, writer in connections:
            writer.close()
        return (await Crowd(server.port).ask("POST", limits.SUBMIT, tcc(recorder, "b")))[0]

    assert limits.within(30, story()) == 200


def test_waiting_callers_with_small_chunked_bodies_leave_room_for_others(start_coordinator, recorder):
    coordinator, release = start_coordinator(max_active=100), recorder.hold("/a/try")

    def submit_in_chunks():
        chunks = iter([json.dumps(tcc(recorder, "a", wait=60, call_timeout=60)).encode()])
        headers = {"Content-Type": "application/json"}
        return requests.post(coordinator.url + limits.SUBMIT, chunks, headers=headers, timeout=90).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = []
        for count in range(1, 7):
            statuses.append(pool.submit(submit_in_chunks))
            recorder.wait_for("/a/try", count)
        release.set()

    assert [status.result() for status in statuses] == [200] * 6


def test_several_workers_answer_their_callers_and_resign_at_sigterm(start_coordinator, recorder):
    coordinator = start_coordinator("--workers", 2)
    store = SqlStore(coordinator.database)
    wait_until(lambda: len(nodes.live(store, time.time())) == 2)
    recorder.script("/a/action", 202)
    sagas = [tcc(recorder, "a", mode="saga", wait=60, retry={"interval": 60}) for _ in range(4)]

    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda saga: post(coordinator, "", saga), sagas)
        recorder.wait_for("/a/action", 4)
        assert coordinator.stop() == 0
        assert [reply.status_code for reply in replies] == [202] * 4

    assert store.list_documents(nodes.NODES) == []
    store.close()


def test_a_rolling_restart_fails_no_request(tmp_path):
    assert set(restarts.restart_in_turn(f"sqlite:///{tmp_path}/store.db", callers=6, rounds=1)) == {"committed"}


def test_a_killed_coordinator_uses_up_no_attempt(start_coordinator, recorder, tmp_path):
    coordinator, release = start_coordinator(), recorder.hold("/a/try")
    submission = tcc(recorder, "a", wait=0, retry={"attempts": 1})
    post(coordinator, "", submission)
    recorder.wait_for("/a/try")

    coordinator.signal(signal.SIGKILL)
    release.set()

    assert ending(coordinator.restart(), submission["id"])["state"] == "committed"
    assert len(list(tmp_path.glob("*-node-*"))) == 1  # The dead one's lock file was found released, and removed.
