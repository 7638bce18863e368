"""Deliveries stored per second, for runs of 40 jobs that are each queued, started and completed."""

import asyncio
import gc
import sys
import time
from contextlib import asynccontextmanager
from statistics import median
from typing import NamedTuple

import psutil
from yarl import URL

from app.simulator import JobSpec
from tests.bench import handlers
from tests.bench.common import percentile, scratch_stable, show, spread
from tests.support.ports import reserved_port

CONNECTIONS = 32
SIZE = 8192
ROUNDS, RUNS = 7, 60


def queued_jobs(sim, repos, count, matrix=250):
    """As the bytes of HTTP requests, so that sending them costs the other core little."""
    sim.webhooks.hold = True
    for number in range(count // matrix):
        sim.runs.create(repos[number % len(repos)], JobSpec("t", ["build"], None, matrix=matrix))
    return [as_request(d) for d in sim.webhooks.take() if d.event == "workflow_job"]


def whole_runs(sim, repo, runs, matrix=40, labels=("build",)):
    sim.webhooks.hold = True
    for _ in range(runs):
        jobs = sim.runs.create(repo, JobSpec("t", labels, None, matrix=matrix)).jobs
        for step in (sim.runs.start, sim.runs.finish):
            for job in jobs:
                step(job)
        sim.runs.set_status(jobs[0].run, "in_progress")  # as it reads while its jobs arrive
    sim.webhooks.hold = False
    return [as_request(d) for d in sim.webhooks.take() if d.event == "workflow_job"]


def as_request(delivery):
    delivery.payload["padding"] = ""
    delivery.payload["padding"] = " " * (SIZE - len(delivery.body))
    body = delivery.body
    headers = {"Host": "localhost", "Content-Length": len(body), **delivery.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /webhook HTTP/1.1\r\n{lines}\r\n".encode() + body


async def send_all(port, requests, connections=CONNECTIONS, pause=0.0):
    """Returns the rate, and how long each answer took."""
    gc.freeze()  # the simulator's heap must not pause the process that does the timing
    pending, times = iter(requests), []

    async def send():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in pending:
            began = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 2"), head
            length = head.partition(b"Content-Length: ")[2].partition(b"\r")[0]
            await reader.readexactly(int(length or 0))
            times.append(time.perf_counter() - began)
            if pause:
                await asyncio.sleep(pause)
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(send() for _ in range(connections)))
    return len(times) / (time.perf_counter() - began), times


class Round(NamedTuple):
    rate: float
    times: list[float]
    cpu: float  # the server's seconds for one request


async def timed(server, port, requests):
    process = psutil.Process(server.pid)
    before = sum(process.cpu_times()[:2])
    rate, times = await send_all(port, requests)
    return Round(rate, times, (sum(process.cpu_times()[:2]) - before) / len(requests))


@asynccontextmanager
async def baseline(*store):
    port = reserved_port()
    command = (sys.executable, "-uP", handlers.__file__, str(port), *store)
    server = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await server.stdout.readline()
    try:
        yield server, port
    finally:
        server.terminate()
        await server.wait()


async def throughput():
    """The daemon and the baselines take turns, since a shared machine's speed drifts."""
    async with (
        scratch_stable() as stable,
        baseline() as bare_server,
        baseline(stable.app.webhook_secret, stable.folder / "least.db") as least_server,
    ):
        batches = [whole_runs(stable.sim, stable.repo, RUNS) for _ in range(ROUNDS)]
        last_id = max(stable.sim.runs.jobs)
        # Holding the poller's listings back leaves every delivery news to the daemon.
        stable.sim.faults.stall(path="/actions/runs$")
        await stable.start()
        stable.sim.queue(stable.repo, ["build"], duration=None)
        await stable.until_runners(1, "busy")
        ours, bare, least = [], [], []
        for requests in batches:
            ours.append(await timed(stable.process, URL(stable.url).port, requests))
            await asyncio.sleep(1)  # what the daemon has left to do must not slow the baseline
            bare.append(await timed(*bare_server, requests * 3))
            least.append(await timed(*least_server, requests))
        assert (await stable.get("/api/v1/demand"))["total"] == 1
        assert (await stable.get(f"/api/v1/jobs/{last_id}"))["status"] == "completed"
    times = [seconds for each in ours for seconds in each.times]
    show(
        f"Signed 8 KB deliveries stored, 32 connections, scaler on, median of {ROUNDS} rounds",
        f"{speed(ours)}; {spread(times)}",
        ">= 3,000 a second, p99 <= 50 ms",
        median(each.rate for each in ours) >= 3000 and percentile(times, 0.99) <= 0.05,
        f"a bare handler, {speed(bare)}",
    )
    print(f"  at best   a handler that only verifies, parses and commits: {speed(least)}")


def speed(rounds):
    rate, cpu = median(each.rate for each in rounds), median(each.cpu for each in rounds)
    return f"{rate:,.0f} a second, {cpu * 1e6:.0f} µs of CPU each"
