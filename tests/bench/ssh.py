"""Hosts on other machines: what a launch costs beyond a local one, and what idle hosts cost."""

import asyncio
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from app.backends.ssh.connection import connect
from app.backends.ssh.protocol import Session
from app.settings import Settings
from tests.bench.common import WITH_FLOOR, percentile, scratch_stable, show, spread
from tests.bench.launches import serve
from tests.ssh.machines import Lan, Machine
from tests.support.waiting import eventually

LAUNCHES = 40
IDLE_HOSTS = 20
IDLE_SECONDS = 60


async def launch():
    async with scratch_stable() as stable:
        local = await _launches(stable)
    for delay_ms in (0, 200):
        with tempfile.TemporaryDirectory() as folder, Lan(Path(folder)) as lan:
            machine = lan.machine("mini", delay_ms)
            trip = await _round_trip(machine)
            async with scratch_stable() as stable:
                hosts = {"local": None, "mini": machine.host(**WITH_FLOOR)}
                far = await _launches(stable, hosts=hosts)
        extra, allowed = percentile(far, 0.5) - percentile(local, 0.5), 0.05 + 3 * trip
        show(
            f"Webhook to runner over SSH, with a round trip of {trip * 1000:.1f} ms",
            f"{spread(far)}, {extra * 1000:.0f} ms more",
            f"at most 50 ms and three round trips more, {allowed * 1000:.0f} ms",
            extra <= allowed,
            f"on the daemon's machine, {spread(local)}",
        )


async def idle():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        names = [f"mini{number}" for number in range(IDLE_HOSTS)]
        machines = {name: stack.enter_context(Machine(Path(folder, name))) for name in names}
        hosts = {name: machine.host(**WITH_FLOOR) for name, machine in machines.items()}
        daemon, clients = await _idle_cpu({"local": None, **hosts})
    alone, _ = await _idle_cpu({})
    show(
        f"Idle, with {IDLE_HOSTS} hosts over SSH",
        f"{daemon + clients:.1f}% of a core, of which {clients:.1f}% in the SSH clients",
        "under 3%",
        daemon + clients < 3,
        f"with one local host, {alone:.1f}%",
    )


async def _launches(stable, **config):
    await stable.start(**config)
    await serve(stable)
    return [await serve(stable, pause=1) for _ in range(LAUNCHES)]


async def _round_trip(machine):
    host = Settings.model_validate({"hosts": {"mini": machine.host()}}).hosts["mini"]
    trips = []
    async with connect(host) as connection:
        for _ in range(10):
            began = time.monotonic()
            await connection.stub(Session).ping()
            trips.append(time.monotonic() - began)
    return min(trips)


async def _idle_cpu(hosts):
    """Percent of a core, of the daemon and of its children."""

    async def all_ready():
        return all(h["state"] == "ready" for h in (await stable.get("/api/v1/hosts"))["hosts"])

    async with scratch_stable() as stable:
        await stable.start(hosts=hosts)
        await eventually(all_ready, 300)
        await asyncio.sleep(15)
        daemon = psutil.Process(stable.process.pid)
        processes = [daemon, *daemon.children()]
        for process in processes:
            process.cpu_percent()
        await asyncio.sleep(IDLE_SECONDS)
        own, *children = (process.cpu_percent() for process in processes)
        assert await all_ready()
        return own, sum(children)
