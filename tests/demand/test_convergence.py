"""Whatever happens to webhooks, and however stale a poll is, the store ends at the truth."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from app.model.job import Feed, Status
from app.model.merge import PRESUMED
from app.simulator import JobSpec
from tests.support.feeds import BUILD, open_feeds

POLLS_TO_CONVERGE = 6  # one round of the rarer listings, and one more
INTERVAL = 15


def spec(name, **fields):
    return JobSpec(name, BUILD, duration=None, **fields)


WORKFLOWS = [
    [spec("a")],
    [spec("a", matrix=2), spec("b", needs=["a"])],
    [spec("a", environment="production"), spec("b")],
]


class World:
    """Each action takes a number, with which it picks among what is possible just then."""

    def __init__(self, feeds):
        self.feeds, self.runs = feeds, feeds.sim.runs
        self.in_transit = []
        self.stale = []
        self.finished, self.came_back = set(), set()
        self.observe, feeds.demand.work.observe = feeds.demand.work.observe, self.observe_late
        self.delaying = False
        feeds.demand.changed.connect(self.check_nothing_came_back)

    async def observe_late(self, observation):
        """Hold a poll between its read and its merge, so that anything can happen in between."""
        if self.delaying and observation.feed is Feed.POLL:
            self.stale.append(gate := asyncio.Event())
            await gate.wait()
        await self.observe(observation)

    def check_nothing_came_back(self):
        self.came_back |= self.finished & self.feeds.demand.work.jobs.keys()

    def jobs(self, *statuses):
        return [job for job in self.runs.jobs.values() if job.status in statuses]

    def push(self, n):
        self.runs.create(self.feeds.repo, *WORKFLOWS[n % len(WORKFLOWS)])

    def work(self, n):
        for job in pick(self.jobs("queued", "in_progress", "waiting"), n):
            if job.status == "waiting":
                self.runs.approve(job.run)
            elif job.status == "queued":
                self.runs.start(job)
            else:
                self.runs.finish(job, "failure" if n % 3 == 0 else "success")

    def cancel(self, n):
        for job in pick(self.jobs("queued", "in_progress", "waiting"), n):
            self.runs.cancel(job.run)

    def rerun(self, n):
        for run in pick([run for run in self.feeds.repo.runs if run.status == "completed"], n):
            self.runs.rerun(run, failed_only=n % 2)

    async def deliver(self, n):
        """Any event, any number of times. Those that are never picked are lost."""
        self.in_transit[:0] = reversed(self.feeds.sim.webhooks.take())
        for delivery in pick(self.in_transit, n):
            await self.feeds.deliver(delivery)

    async def poll(self, n):
        self.delaying = n % 2
        self.feeds.sim.faults.listing_lag = n % 3 * 20
        self.feeds.sim.faults.listing_loss = (n % 5 == 4) / 2
        await self.feeds.clock.advance(INTERVAL)

    def merge_stale(self, n):
        for gate in pick(self.stale, n):
            gate.set()

    async def act(self, action, n):
        if waiting := action(self, n):
            await waiting
        await self.feeds.clock.advance(0.1)
        rows = await self.feeds.database.read("SELECT id, conclusion FROM jobs WHERE completed_at")
        self.finished |= {id for id, conclusion in rows if conclusion not in PRESUMED}

    async def calm_down(self):
        self.delaying = False
        self.feeds.sim.faults.clear()
        for gate in self.stale:
            gate.set()
        await self.feeds.clock.advance(POLLS_TO_CONVERGE * INTERVAL * 1.5)


def pick(items, n):
    return [items[n % len(items)]] if items else []


ACTIONS = [World.push, World.cancel, World.rerun, World.merge_stale, *[World.poll] * 2]
ACTIONS += [World.work, World.deliver] * 4
STEPS = st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 29)), min_size=25, max_size=50)


async def play(folder, steps):
    async with open_feeds(folder) as feeds:
        await feeds.start(poll={"interval": f"{INTERVAL}s", "idle_interval": "5s"})
        world = World(feeds)
        for action, n in [(World.push, 1), (World.push, 2), *steps]:
            await world.act(action, n)
        await world.calm_down()
        truth = {job.id: job.status for job in world.jobs("queued", "in_progress", "waiting")}
        assert {job.id: job.status for job in feeds.demand.work.jobs.values()} == truth
        assert not world.came_back and feeds.demand.repos.complete
        for job in world.jobs("completed"):
            if stored := await feeds.demand.work.job(job.id):
                assert stored.status is Status.COMPLETED
                assert stored.conclusion in (job.conclusion, "run_ended")


@settings(max_examples=30)
@given(steps=STEPS)
def test_the_store_reaches_the_truth_and_no_finished_job_comes_back(tmp_path_factory, steps):
    asyncio.run(play(tmp_path_factory.mktemp("world"), steps))
