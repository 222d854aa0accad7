"""Load over HTTP: callers that each wait for their reply (wrk), and arrivals at a fixed rate."""

import asyncio
import random
import selectors
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from tcc.protocol import new_id
from tests.benchmarks.figures import Round, WrongResult
from tests.benchmarks.workloads import ID
from tests.support.requirements import need

SCRIPT = Path(__file__).with_name("load.lua")
LAST_REPLY_SECONDS = 90
ARRIVAL_CONNECTIONS = 256


def wrk(url, workload, callers, seconds, random_ids=False):
    """The round lasts from the first request to the last reply."""
    with tempfile.NamedTemporaryFile() as bodies:
        bodies.write(b"\n".join(workload.bodies))
        bodies.flush()
        limit = int(seconds) + LAST_REPLY_SECONDS
        options = ["-t1", f"-c{callers}", f"-d{limit}", "-s", SCRIPT, url + workload.path]
        options += ["-H", f"Authorization: Bearer {workload.token}"] if workload.token else []
        arguments = [bodies.name, seconds, workload.status, workload.marker, "random" if random_ids else "sorted"]
        command = [str(word) for word in (need("wrk", "wrk"), *options, "--", *arguments)]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=limit + 30)
    return read_wrk(ended.stdout + ended.stderr, callers)


def read_wrk(output, callers):
    facts = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
    if "answered" not in facts:
        raise WrongResult(f"wrk failed: {output.strip()}")
    if int(facts["wrong"]):
        raise WrongResult(f"{facts['wrong']} of {facts['answered']} replies were wrong, first: {facts['first_wrong']}")
    if int(facts["broken"]) or not facts["elapsed"]:
        raise WrongResult(f"not every request was answered; {facts['broken']} connections broke")
    if callers == 1:
        return Round.timed([float(text) for text in facts["timings"].split()], float(facts["elapsed"]))
    return Round(int(facts["answered"]), float(facts["elapsed"]))


def arrivals(url, workload, rate, seconds):
    """Requests fall due evenly whether or not earlier ones were answered, and are timed from when they fell due."""
    # Unlike epoll, select can sleep for less than a millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        return runner.run(
            asyncio.wait_for(_arrive(urlsplit(url), workload, rate, seconds), seconds + LAST_REPLY_SECONDS)
        )


async def _arrive(address, workload, rate, seconds):
    head = f"POST {workload.path} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n".encode()
    idle, latencies = asyncio.LifoQueue(), []

    async def send(due):
        reader, writer = connection = await idle.get()
        body = random.choice(workload.bodies).replace(ID.encode(), new_id().encode())
        writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        reply = await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        latencies.append(time.monotonic() - due)
        idle.put_nowait(connection)
        if int(headers.split()[1]) != workload.status or workload.marker.encode() not in reply:
            raise WrongResult(f"a reply was wrong: {reply[:400]}")

    for _ in range(ARRIVAL_CONNECTIONS):
        idle.put_nowait(await asyncio.open_connection(address.hostname, address.port))
    began = time.monotonic()
    async with asyncio.TaskGroup() as requests:
        for number in range(max(1, round(rate * seconds))):
            due = began + number / rate
            await asyncio.sleep(due - time.monotonic())
            requests.create_task(send(due))
    elapsed = time.monotonic() - began
    while not idle.empty():
        idle.get_nowait()[1].close()
    return Round.timed(latencies, elapsed)
