"""One plan over a large queue. Jobs are spread at random, so that few of them can be grouped."""

import random
import statistics
import timeit

from app.model.runner import State
from app.planner import plan
from tests.bench.common import show
from tests.planner.world import World

POOLS = 20


def crowded(jobs, repos):
    pools = {f"p{number}": {"labels": [f"l{number}"]} for number in range(POOLS)}
    hosts = {"local": {"ceiling": 100, "max_runners": 100}}
    world, chance = World(pools={"build": None, **pools}, hosts=hosts), random.Random(0)
    for number in range(jobs):
        labels = ["self-hosted", f"l{chance.randrange(POOLS)}"]
        world.queue(1, f"r{number % repos}", labels, ago=chance.uniform(0, 600))
    for number in range(repos // 12):
        state = (State.BUSY, State.BUSY, State.STARTING, State.IDLE)[number % 4]
        world.runner(state, f"p{number % POOLS}", f"r{number}", ago=10)
    return world.snapshot(), world.settings


def seconds_for(snapshot, settings):
    # timeit turns the garbage collector off, which the daemon does not.
    timer = timeit.Timer(lambda: plan(snapshot, settings), "import gc; gc.enable()")
    return statistics.median(timer.repeat(repeat=21, number=1))


async def one_plan():
    tenth, whole = seconds_for(*crowded(1000, 100)), seconds_for(*crowded(10_000, 1000))
    figure = "One plan over 10,000 queued jobs, 1,000 repos and 20 pools"
    measured = f"{whole * 1000:.0f} ms, {whole / tenth:.1f} times the baseline"
    met = whole <= 0.1 and whole / tenth <= 15
    show(figure, measured, "<= 100 ms, linear", met, f"a tenth of that, {tenth * 1000:.1f} ms")
