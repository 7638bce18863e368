"""The time that one plan takes, and how well start times are foreseen."""

import csv
import heapq
import random
import statistics
import time
import timeit
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from app.capacity.sizing.profiles import RUNS_READ, PastRun, profile_of
from app.model.job import Status
from app.model.runner import State
from app.model.size import kind_of
from app.planner import plan
from app.planner.estimates import START_UP
from tests.bench.common import show
from tests.planner.world import World
from tests.support.needs import CORPUS

POOLS = 20
SLOTS = 32
BITCOIN = CORPUS / "traces" / "bitcoin.csv"


def crowded(jobs, repos, sized=False):
    """Jobs are spread at random, so that few of them can be grouped."""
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
            world.learn(name, cpus, memory, chance.uniform(10, 900), repo, labels)
    for number in range(repos // 12):
        state = (State.BUSY, State.BUSY, State.STARTING, State.IDLE)[number % 4]
        world.runner(state, f"p{number % POOLS}", f"r{number}", ago=10)
    return world.snapshot(), world.settings


def seconds_for(snapshot, settings):
    # timeit turns the garbage collector off, so it is set up as `serve` has it.
    setup = "import gc; gc.enable(); gc.set_threshold(50_000)"
    timer = timeit.Timer(lambda: plan(snapshot, settings), setup, time.process_time)
    return statistics.median(timer.repeat(repeat=21, number=1))


async def one_plan():
    for jobs, limit in ((500, 0.05), (10_000, 1)):
        whole, tenth = (seconds_for(*crowded(n, n // 10, sized=True)) for n in (jobs, jobs // 10))
        plain = seconds_for(*crowded(jobs, jobs // 10))
        show(
            f"One plan over {jobs:,} sized jobs, {jobs // 10:,} repos and {POOLS} pools",
            f"{whole * 1000:.0f} ms; with no sizes, {plain * 1000:.0f} ms",
            f"< {limit * 1000:,.0f} ms, linear",
            whole < limit and whole / tenth <= 15,
            f"a tenth of that, {tenth * 1000:.1f} ms",
        )


class Played(NamedTuple):
    name: str
    queued_at: float
    started_at: float
    ended_at: float


def first_come_first_served(path):
    free_at, played = [0.0] * SLOTS, []
    with path.open(newline="") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: row["queued_at"]):
            queued_at = datetime.fromisoformat(row["queued_at"]).timestamp()
            started_at = max(queued_at, heapq.heappop(free_at)) + START_UP
            played.append(
                Played(row["name"], queued_at, started_at, started_at + float(row["duration_s"]))
            )
            heapq.heappush(free_at, played[-1].ended_at)
    return played


def estimates_at(now, played):
    """Of the jobs that arrive then, from nothing but what had happened before."""
    world, runs, arrivals = World(hosts={"local": {"ceiling": SLOTS}}), defaultdict(list), {}
    world.now = now
    for one in played:
        if one.ended_at <= now:
            runs[one.name].append(PastRun("success", one.ended_at - one.started_at))
        elif one.started_at <= now:
            job = world.queue(name=one.name, status=Status.IN_PROGRESS)
            world.runner(State.BUSY, ago=now - one.started_at, job_id=job.id)
        elif one.queued_at <= now:
            job = world.queue(name=one.name, ago=now - one.queued_at)
            arrivals |= {job.id: one} if one.queued_at == now else {}
    for job in world.jobs.values():
        world.profiles[kind_of(job)] = profile_of(runs[job.name][: -RUNS_READ - 1 : -1])
    estimates = world.estimates()
    return [(one, estimates[id]) for id, one in arrivals.items()]


async def start_times():
    if not BITCOIN.exists():
        print(f"\nSkipped: there is no {BITCOIN}")
        return
    played = first_come_first_served(BITCOIN)
    waited = {one for one in played if one.started_at - one.queued_at > 60}
    moments = sorted({one.queued_at for one in waited})
    found = [pair for now in moments for pair in estimates_at(now, played) if pair[0] in waited]
    given = [(one, guess) for one, guess in found if guess.starts_at is not None]
    usual = statistics.median(one.started_at - one.queued_at for one in waited)

    def error(starts_at, one):
        return abs(starts_at - one.started_at) / (one.started_at - one.queued_at)

    median = statistics.median(error(guess.starts_at, one) for one, guess in given)
    inside = statistics.fmean(g.earliest <= one.started_at <= g.latest for one, g in given)
    plain = statistics.median(error(one.queued_at + usual, one) for one, _ in given)
    show(
        f"Error of the start time given on arrival, for waits over a minute, at {SLOTS} slots",
        f"median {median:.0%}; {inside:.0%} in the range; given to {len(given)} of {len(found)}",
        "median <= 25%",
        median <= 0.25,
        f"always the median wait, {plain:.0%}",
    )
