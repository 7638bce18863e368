"""Real jobs that burn CPU and memory, with the same arrivals under a ceiling and under sizes."""

import asyncio
import os
import random
import shlex
import statistics
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from app.settings.hosts import default_ceiling
from app.simulator.model import JobSpec
from tests.bench.common import percentile, scratch_stable, show
from tests.support.waiting import eventually

MB = 10**6
SLOTS = default_ceiling()
TOTAL_MEMORY = SLOTS * 750 * MB  # as many builds as there are slots, and some lints beside them
PROGRAM = """
import sys, time
cpu_s, megabytes, rest = map(float, sys.argv[1:])
held = b"x" * int(megabytes * 10**6)
while time.process_time() < cpu_s:
    sum(range(10_000))
time.sleep(rest)
"""


class Outcome(NamedTuple):
    short_p90: float
    heavy_mean: float
    peak_memory: int

    def __str__(self):
        return (
            f"short jobs' p90 wait {self.short_p90:.1f} s, heavy jobs' mean wait "
            f"{self.heavy_mean:.1f} s, peak memory {self.peak_memory / MB:,.0f} MB"
        )


def script(processes, cpu_s, megabytes, rest):
    """A fixed amount of work, so a job that has to share its cores takes longer."""
    words = [sys.executable, "-IS", "-c", PROGRAM, cpu_s, megabytes / processes, rest]
    return f"{shlex.join(map(str, words))} &\n" * processes + "wait"


def push(stable, build_s, lint_label):
    build = script(max(1, os.cpu_count() // SLOTS), build_s, 400, 0)
    specs = [JobSpec("build", ["build"], script=build)]
    specs += [JobSpec(f"lint {n}", [lint_label], script=script(1, 0.1, 20, 2)) for n in range(3)]
    return stable.sim.runs.create(stable.repo, *specs).jobs


async def watch_memory(stable, samples):
    """Resident memory of every runner and job, so shared pages count more than once."""
    while True:
        samples.append(0)
        for process in await asyncio.to_thread(stable.processes):
            with suppress(psutil.NoSuchProcess):
                samples[-1] += process.memory_info().rss
        await asyncio.sleep(1)


async def play(stable, pushes, build_s, lint_label):
    """Pushes come at random, and half as fast again as the slots can build them."""
    chance, jobs, samples = random.Random(0), [], []
    watching = asyncio.create_task(watch_memory(stable, samples))
    for _ in range(pushes):
        jobs += push(stable, build_s, lint_label)
        await asyncio.sleep(chance.uniform(0, 2) * build_s / SLOTS / 1.5)
    await eventually(lambda: all(job.conclusion for job in jobs), 600)
    watching.cancel()
    assert {job.conclusion for job in jobs} == {"success"}
    heavy, short = (
        [job.started_at - job.created_at for job in jobs if (job.name == "build") is is_heavy]
        for is_heavy in (True, False)
    )
    return Outcome(percentile(short, 0.9), statistics.fmean(heavy), max(samples))


async def real_jobs(pushes=4 * SLOTS, build_s=11):
    async with scratch_stable() as stable:
        only_a_ceiling = {"ceiling": SLOTS, "total_memory": "1TB", "max_load_per_core": 4}
        await stable.start(
            hosts={"local": only_a_ceiling}, pools={"build": {"labels": ["build", "light"]}}
        )
        first = stable.sim.queue(stable.repo, ["build"], name="unpacks the runner")
        await eventually(lambda: first.conclusion, 120)
        slots = await play(stable, pushes, build_s, "build")  # from which it learns the sizes
        await stable.set("hosts.local.ceiling", None)
        await stable.set("hosts.local.total_memory", f"{TOTAL_MEMORY}B")
        sized = await play(stable, pushes, build_s, "light")
        alike = await play(stable, pushes, build_s, "build")
    baseline = f"a ceiling of {SLOTS}: {slots}"
    within = f"memory <= {TOTAL_MEMORY / MB:,.0f} MB"
    show(
        f"{pushes} builds and {3 * pushes} lints admitted by size, with a label for the lints",
        sized,
        f"a tenth of the short wait, the heavy wait within 10%, {within}",
        sized.short_p90 <= slots.short_p90 / 10
        and sized.heavy_mean <= slots.heavy_mean * 1.1
        and sized.peak_memory <= TOTAL_MEMORY,
        baseline,
    )
    figure = "The same, when all of the repo's jobs have one label"
    show(figure, alike, within, alike.peak_memory <= TOTAL_MEMORY, baseline)
