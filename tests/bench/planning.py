"""One plan over a large queue. Jobs are spread at random, so that few of them can be grouped."""

import random
import statistics
import time
import timeit

from app.model.runner import State
from app.planner import plan
from tests.bench.common import show
from tests.planner.world import World

POOLS = 20


def crowded(jobs, repos, sized=False):
    pools = {f"p{number}": {"labels": [f"l{number}"]} for number in range(POOLS)}
    hosts = {"local": {"ceiling": 100, "max_runners": 100}}
    if sized:  # each job is of a kind of its own, and memory is what runs out
        hosts["local"] = {
            "ceiling": None,
            "max_runners": 999,
            "total_cpus": 400,
            "total_memory": "600GB",
        }
    world, chance = World(pools={"build": None, **pools}, hosts=hosts), random.Random(0)
    for number in range(jobs):
        labels = ["self-hosted", f"l{chance.randrange(POOLS)}"]
        repo, name = f"r{number % repos}", f"job {number}"
        world.queue(1, repo, labels, ago=chance.uniform(0, 600), name=name)
        if sized:
            cpus, memory = (float(f"{chance.lognormvariate(0, 1):.2g}") for _ in range(2))
            world.learn(name, cpus, memory, chance.uniform(10, 900), repo)
    for number in range(repos // 12):
        state = (State.BUSY, State.BUSY, State.STARTING, State.IDLE)[number % 4]
        world.runner(state, f"p{number % POOLS}", f"r{number}", ago=10)
    return world.snapshot(), world.settings


def seconds_for(snapshot, settings):
    # timeit turns the garbage collector off, which the daemon does not.
    timer = timeit.Timer(
        lambda: plan(snapshot, settings), "import gc; gc.enable()", time.process_time
    )
    return statistics.median(timer.repeat(repeat=21, number=1))


async def one_plan():
    tenth, whole = seconds_for(*crowded(1000, 100)), seconds_for(*crowded(10_000, 1000))
    figure = "One plan over 10,000 queued jobs, 1,000 repos and 20 pools"
    measured = f"{whole * 1000:.0f} ms, {whole / tenth:.1f} times the baseline"
    met = whole <= 0.1 and whole / tenth <= 15
    show(figure, measured, "<= 100 ms, linear", met, f"a tenth of that, {tenth * 1000:.1f} ms")
    sized = seconds_for(*crowded(10_000, 1000, sized=True))
    figure, baseline = "The same, each job with a learned size", f"no sizes, {whole * 1000:.0f} ms"
    show(figure, f"{sized * 1000:.0f} ms", "<= 150 ms", sized <= 0.15, baseline)
