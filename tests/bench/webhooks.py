"""Deliveries stored per second. Each is a different queued job, which is the costliest kind."""

import asyncio
import gc
import sys
import time

from yarl import URL

from app.simulator import JobSpec
from tests.bench.common import percentile, scratch_stable, show, spread
from tests.support.stable import free_port

CONNECTIONS = 32
SIZE = 8192

BARE_SERVER = """
import sys
from aiohttp import web

async def handle(request):
    await request.read()
    return web.Response(status=202)

app = web.Application()
app.router.add_post("/webhook", handle)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None)
"""


def queued_jobs(sim, repos, count, matrix=250):
    """As the bytes of HTTP requests, so that sending them costs the other core little."""
    sim.webhooks.hold = True
    for number in range(count // matrix):
        sim.runs.create(repos[number % len(repos)], JobSpec("t", ["build"], None, matrix=matrix))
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


async def bare_rate(requests):
    port = free_port()
    command = (sys.executable, "-uc", BARE_SERVER, str(port))
    server = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await server.stdout.readline()
    try:
        return (await send_all(port, requests * 3))[0]
    finally:
        server.terminate()
        await server.wait()


async def throughput():
    async with scratch_stable() as stable:
        await stable.start()
        stable.sim.queue(stable.repo, ["build"], duration=None)
        await stable.until_runners(1, "busy")
        requests = queued_jobs(stable.sim, [stable.repo], 20_000)
        # Holding the poller's listings back leaves every job new to the daemon when it is sent.
        stable.sim.faults.listing_loss = 1.0
        rate, times = await send_all(URL(stable.url).port, requests)
        assert (await stable.get("/api/v1/demand"))["total"] == len(requests) + 1
        await stable.kill()
        bare = await bare_rate(requests)
    measured = f"{rate:,.0f} a second, {rate / bare:.0%} of the baseline; {spread(times)}"
    met = rate >= bare / 4 and percentile(times, 0.99) <= 0.05
    figure = "Signed 8 KB deliveries stored, 32 connections, scaler on"
    show(figure, measured, ">= 25%, p99 <= 50 ms", met, f"a bare handler, {bare:,.0f} a second")
