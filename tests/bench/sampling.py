"""What measuring jobs costs the daemon. Each job keeps five processes and starts one a second."""

import asyncio
import contextlib
import time

import psutil

from app.backends.process import sampler
from tests.backends.processes import rig_for
from tests.bench.common import show

JOBS = 32
SECONDS = 20
STEP = "for n in 1 2 3 4; do sleep 600 & done; while sleep 1; do :; done"


async def share_of_a_core():
    began = time.process_time()
    await asyncio.sleep(SECONDS)
    return (time.process_time() - began) / SECONDS


def one_sample_by_psutil(workers):
    began = time.process_time()
    for worker in workers:
        for process in (worker, *worker.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.cpu_times(), process.memory_full_info()
    return time.process_time() - began


async def running_jobs():
    async with rig_for({"trust_jobs": True}) as rig, rig.prepared() as backend:
        workers = []
        for name in map(str, range(JOBS)):
            await backend.start(rig.spec(name))
            workers.append(await rig.start_worker(name, STEP))
        await backend.instances()
        await asyncio.sleep(2)
        sampling = await share_of_a_core()
        assert all(each.activity.peak_memory_bytes for each in await backend.instances())
        plain = one_sample_by_psutil(workers) / sampler.INTERVAL
        machine = len(psutil.pids())
    measured = f"{sampling:.1%} of a core, watching included ({machine} processes on the machine)"
    baseline = f"psutil's children, cpu_times and memory_full_info as often, {plain:.0%}"
    show(f"Sampling {JOBS} running jobs", measured, "< 2%", sampling < 0.02, baseline)
