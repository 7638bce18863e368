"""How soon polling alone gets a job its runner, on virtual time. The baseline follows no hints.

The feeds and the simulator are real. The scaler's part is played here: it registers a runner for
each queued job, which connects as soon after as the real runner was measured to.
"""

import asyncio
import random
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from app.model.job import Status
from app.simulator import JobSpec
from tests.bench.common import percentile, show
from tests.support.feeds import BUILD, open_feeds

RUNNER_START = 0.6
WORKFLOW = (JobSpec("build", BUILD, 20), JobSpec("test", BUILD, 20, needs=["build"]))


class Office:
    def __init__(self, feeds, repos, reply_time):
        self.feeds, self.sim, self.chance = feeds, feeds.sim, random.Random(1)
        self.sim.webhooks.hold = False
        self.sim.webhooks.unsent = 1.0
        self.repos = [feeds.repo, *(self.sim.add_repo(f"acme/r{n}") for n in range(repos - 1))]
        del feeds.config["github"]["webhook_secret_file"]
        self.sim.limits.reply_time = reply_time
        self.sim.runners.pretend_after = RUNNER_START
        runs = self.sim.runs
        runs.pushed_at_lag, runs.run_lag, runs.needs_lag = (0, 3), (1, 3), (0.5, 1.5)
        runs.on_completed.append(
            lambda job: feeds.demand.requests.job_finished(job.repo.id, job.run.id)
        )
        runs.open_issues_lag = (0, 3)
        self.launches = {}

    async def start(self):
        await self.feeds.start(history={"backfill": "30d"})
        self.feeds.demand.changed.connect(self.launch)
        self.launch()

    def launch(self):
        demand = self.feeds.demand
        for job in demand.work.jobs.values():
            if job.status is Status.QUEUED and job.id not in self.launches:
                repo = demand.repos.directory.repos[job.repo_id]
                register = self.feeds.github.register_jit(repo, f"runner-{job.id}", BUILD, 1)
                self.launches[job.id] = asyncio.create_task(register)

    async def pushes(self, count):
        """Each to a quiet repo. Returns the waits of the first jobs, and of the second."""
        pushed = {}
        for repo in self.chance.sample(self.repos, count):
            await self.feeds.clock.advance(self.chance.uniform(5, 25))
            pushed[repo] = self.sim.now()
            self.sim.runs.push(repo, *WORKFLOW)
        await self.until(lambda: all(r.runs and r.runs[0].conclusion for r in pushed))
        jobs = {repo: repo.runs[0].jobs for repo in pushed}
        return (
            [jobs[repo][0].started_at - at for repo, at in pushed.items()],
            [second.started_at - first.completed_at for first, second in jobs.values()],
        )

    async def pull_requests(self, count, apart):
        """Each follows a push that started no workflow. Returns their waits."""
        clock, opened = self.feeds.clock, {}

        async def open_later(repo, delay):
            repo.pushed_at = self.sim.now()
            await clock.sleep(delay)
            opened[repo] = self.sim.now()
            self.sim.runs.open_pull_request(repo, WORKFLOW[0])

        async with asyncio.TaskGroup() as tasks:
            for repo in (repos := self.chance.sample(self.repos, count)):
                await clock.advance(apart * self.chance.uniform(0.5, 1.5))
                tasks.create_task(open_later(repo, self.chance.uniform(40, 900)))
            await self.until(lambda: all(r.runs and r.runs[0].conclusion for r in repos))
        return [repo.runs[0].jobs[0].started_at - at for repo, at in opened.items()]

    async def until(self, check):
        await self.feeds.clock.until(check, 7200)
        assert not self.sim.traffic.rate_limited


@asynccontextmanager
async def office(repos, reply_time, hints):
    with tempfile.TemporaryDirectory(prefix="stablehand-bench-") as folder:
        async with open_feeds(Path(folder), hints) as feeds:
            ticker = asyncio.create_task(tick(feeds))
            yield Office(feeds, repos, reply_time)
            ticker.cancel()
            await feeds.stop()
            await feeds.clock.advance(reply_time)  # the simulator's last replies


async def tick(feeds):
    while True:
        await feeds.clock.sleep(0.1)
        feeds.sim.tick()


def waits(seconds):
    p50, p90 = (percentile(seconds, share) for share in (0.5, 0.9))
    return f"p50 {p50:.1f} s, p90 {p90:.1f} s (n={len(seconds)})"


async def measure(repos, reply_time, hints):
    async with office(repos, reply_time, hints) as at:
        used, installation = [0], at.feeds.installation
        at.sim.traffic.observers.append(lambda _: used.append(polling_spent(at.feeds)))
        await at.start()
        await at.feeds.clock.advance(120)
        first, second = await at.pushes(40)
        share = max(used) / at.sim.limits.reading(installation)["limit"]
        return first, second, share, at.sim.limits.peak_time_per_minute


def polling_spent(feeds):
    quota = feeds.github.quotas.get(feeds.installation.id)
    return quota.polling_spent if quota else 0


async def push_to_runner():
    for repos, p50, p90 in ((100, 5, 10), (1000, 15, None)):
        for reply_time in (0.03, 0.3):
            first, second, share, busy = await measure(repos, reply_time, hints=True)
            slow_first, slow_second, *_ = await measure(repos, reply_time, hints=False)
            setting = f"{repos:,} repos, {reply_time * 1000:.0f} ms replies, no webhooks"
            met = percentile(first, 0.5) <= p50 and percentile(first, 0.9) <= (p90 or 1e9)
            show(
                f"A push to a connected runner; {setting}",
                f"{waits(first)}; {share:.0%} of the quota, {busy:.0f} s of replies in a minute",
                f"p50 <= {p50} s{f', p90 <= {p90} s' if p90 else ''}, 50%, 45 s",
                met and share <= 0.5 and busy <= 45,
                f"without hints, {waits(slow_first)}",
            )
            show(
                f"A job's end to a runner for the job that needs it; {setting}",
                waits(second),
                "p50 <= 3 s",
                percentile(second, 0.5) <= 3,
                f"without hints, {waits(slow_second)}",
            )


async def pull_request_waits(reply_time, count, apart, *, hints=True, counted=True):
    async with office(100, reply_time, hints) as at:
        if not counted:
            at.sim.runs.open_issues_lag = None
        await at.start()
        await at.feeds.clock.advance(120)
        return await at.pull_requests(count, apart)


async def pull_request_to_runner():
    for reply_time in (0.03, 0.3):
        baseline = await pull_request_waits(reply_time, 40, 15, hints=False)
        for count, apart, counted in ((40, 15, True), (20, 120, False)):
            seconds = await pull_request_waits(reply_time, count, apart, counted=counted)
            show(
                f"A pull request, within 15 minutes of its push, to a runner; 100 repos, "
                f"{reply_time * 1000:.0f} ms replies, a push every {apart} s"
                + ", and `open_issues_count` never moves"
                * (not counted),
                waits(seconds),
                "p50 <= 10 s",
                percentile(seconds, 0.5) <= 10,
                f"without hints, {waits(baseline)}",
            )


async def first_job(pushed_at_moves):
    async with office(1000, 0.3, hints=True) as at:
        for repo in at.chance.sample(at.repos, 300):
            repo.pushed_at = at.sim.now() - at.chance.uniform(600, 7 * 86400)
        if not pushed_at_moves:
            at.sim.runs.pushed_at_lag = None
        repo = next(repo for repo in at.repos[500:] if repo.pushed_at is None)
        at.sim.runs.push(repo, WORKFLOW[0])
        await at.feeds.clock.advance(300)
        began = at.sim.now()
        await at.start()
        await at.until(lambda: repo.runs[0].jobs[0].started_at)
        return repo.runs[0].jobs[0].started_at - began


async def first_sweep():
    seconds, unhinted = await first_job(True), await first_job(False)
    figure = "A job that is queued when the daemon first starts; 1,000 repos, 300 ms replies"
    baseline = f"if `pushed_at` does not show its push, {unhinted:.0f} s"
    show(figure, f"a runner after {seconds:.1f} s", "<= 15 s", seconds <= 15, baseline)


async def unhinted_waits(reply_time, hints):
    async with office(100, reply_time, hints) as at:
        at.sim.runs.pushed_at_lag = None
        await at.start()
        await at.feeds.clock.advance(120)
        return (await at.pushes(20))[0]


async def sweep_alone():
    for reply_time in (0.03, 0.3):
        seconds, baseline = [await unhinted_waits(reply_time, hints) for hints in (True, False)]
        show(
            f"A push that no hint tells of; 100 repos, {reply_time * 1000:.0f} ms replies",
            waits(seconds),
            "every job is served",
            len(seconds) == 20,
            f"with no requests spent on hints, {waits(baseline)}",
        )


async def without_webhooks():
    await pull_request_to_runner()
    await push_to_runner()
    await sweep_alone()
    await first_sweep()
