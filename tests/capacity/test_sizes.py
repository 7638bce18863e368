"""From what hosts measure to the profiles that the planner is given."""

from dataclasses import replace
from itertools import count

import pytest

from app.capacity.sizing.profiles import PastRun, profile_of
from app.model.directory import Target
from app.model.instance import Activity, Incident, IncidentType
from app.model.job import Feed, Job, Status
from app.model.merge import Observation
from app.model.runner import Runner, State
from app.model.size import JobKind, Profile
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.snapshot import Snapshot
from app.store.usage import JobUsage, UsageStore
from tests.capacity.builders import MONDAY

GB = 10**9
KIND = JobKind(1, "CI", "build")
GOOD = PastRun(True, 100, 200, GB)
EARLY_FAILURE = PastRun(False, 2, 1, GB // 10)


@pytest.mark.parametrize(
    ("runs", "profile"),
    [
        ([], Profile()),
        ([GOOD] * 2, Profile(memory_bytes=1.2 * GB)),
        ([GOOD] * 3, Profile(2, 1.2 * GB, 100, 100)),
        ([PastRun(True, s) for s in range(1, 11)], Profile(None, None, 5, 9)),
        ([PastRun(True, 0, 0, GB)] * 3, Profile(0.1, 1.2 * GB, 0, 0)),
        ([EARLY_FAILURE] * 40 + [GOOD] * 3, Profile(2, 1.2 * GB, 100, 100)),
        ([EARLY_FAILURE] * 3, Profile(memory_bytes=0.12 * GB)),
        ([GOOD._replace(is_whole=False)] * 3, Profile(memory_bytes=1.2 * GB)),
        ([PastRun(False, 9, 9, 5 * GB)] + [GOOD] * 3, Profile(2, 6 * GB, 100, 100)),
        ([PastRun(False, 9, 9, 1, True)] + [GOOD] * 3, Profile(2, 2 * GB, 100, 100)),
        ([GOOD] * 19 + [GOOD._replace(peak_memory_bytes=5 * GB)], Profile(2, 6 * GB, 100, 100)),
        ([GOOD] * 20 + [PastRun(True, 9, 9, 5 * GB)], Profile(2, 1.2 * GB, 100, 100)),
    ],
)
def test_a_profile_follows_the_latest_runs(runs, profile):
    assert profile_of([run._replace() for run in runs]) == profile


class Rig:
    """An advisor, one persistent runner, and GitHub's word on its jobs."""

    def __init__(self, site):
        self.site, self.advisor, self.ids = site, site.advisor(), count(1)
        spec = RunnerSpec(Lifecycle.PERSISTENT, Target("repo", 1), ("self-hosted",))
        self.runner = Runner("one", "ci", "local", spec, State.IDLE, MONDAY, MONDAY)

    def plan(self, activity=None, gone=False, **changes):
        self.runner = replace(self.runner, **changes)
        snapshot = Snapshot(
            MONDAY,
            self.site.demand.repos.directory,
            {},
            runners=[] if gone else [self.runner],
            activity={"one": activity} if activity else {},
        )
        return self.advisor.advise(snapshot, self.site.settings.current).profiles.get(KIND)

    async def github_says(self, id, done=False, conclusion="success", lasts=100):
        at = MONDAY + 1000 * id
        job = Job(id, 1, id, "build", ("self-hosted",), Status.IN_PROGRESS, at, workflow="CI")
        job = replace(job, started_at=at + 5, runner_name="one")
        if done:
            job = replace(job, status=Status.COMPLETED, conclusion=conclusion)
            job = replace(job, completed_at=at + 5 + lasts)
        await self.site.demand.work.observe(Observation(Feed.WEBHOOK, [job]))

    async def start(self, activity):
        await self.github_says(id := next(self.ids))
        return self.plan(activity, last_job_at=id, job_id=id, job_ended_at=None)

    async def finish(self, **how):
        await self.github_says(self.runner.job_id, done=True, **how)
        self.plan(job_ended_at=MONDAY)
        await self.advisor.sizes.save()
        return self.plan()

    async def learn(self):
        for run in range(3):
            await self.start(Activity(200, run, GB))
            profile = await self.finish()
        return profile

    async def restart(self):
        await self.advisor.sizes.save()
        self.advisor = self.site.advisor()
        await self.advisor.load()


@pytest.fixture
def rig(site):
    return Rig(site)


async def test_three_runs_give_a_size_that_the_first_plan_after_a_restart_has(rig):
    learned = Profile(2, 1.2 * GB, 100, 100, ("self-hosted",))
    assert await rig.learn() == learned
    await rig.restart()
    assert rig.plan() == learned
    assert rig.advisor.sizes.peaks == {1: {("self-hosted",): 1.2 * GB}}
    await rig.advisor.sizes.save()
    assert await rig.advisor.usage.of(3) == JobUsage("ci", "local", 200, GB)


async def test_a_size_that_is_reset_is_learned_from_later_runs_alone(rig):
    await rig.learn()
    await rig.site.clock.advance(3500)
    await rig.advisor.sizes.reset(KIND)
    await rig.restart()
    await rig.advisor.sizes.save()
    assert rig.plan() == Profile()
    for run in range(3):
        await rig.start(Activity(100, run, GB // 10))
        profile = await rig.finish()
    assert profile == Profile(1, 0.12 * GB, 100, 100, ("self-hosted",))


async def test_nothing_is_kept_of_a_kind_that_has_never_run(rig):
    await rig.github_says(1)
    await rig.restart()
    await rig.advisor.sizes.save()
    assert rig.advisor.sizes.profiles == {}


async def test_a_new_job_is_sized_from_history_that_was_never_learned_from(rig):
    await rig.learn()
    await rig.site.database.write("DELETE FROM job_sizes")
    rig.advisor = rig.site.advisor()
    await rig.github_says(4)
    await rig.advisor.sizes.save()
    assert rig.plan().duration_s == 100


async def test_a_run_that_ended_just_before_a_stop_is_learned_from_afterwards(rig):
    for run in range(2):
        await rig.start(Activity(200, run, GB))
        await rig.finish()
    await rig.start(Activity(200, 2, GB))
    await rig.advisor.sizes.save()
    await rig.github_says(3, done=True)
    rig.advisor = rig.site.advisor()
    await rig.advisor.load()
    await rig.advisor.sizes.save()
    assert rig.advisor.sizes.profiles[KIND] == Profile(2, 1.2 * GB, 100, 100, ("self-hosted",))


@pytest.mark.parametrize(
    ("activity", "memory"),
    [(Activity(1, 0, 3 * GB), 3.6 * GB), (Activity(1, 0, GB, out_of_memory=True), 2 * GB)],
)
async def test_a_job_that_outgrows_its_size_raises_it_in_the_same_plan(rig, activity, memory):
    await rig.learn()
    assert (await rig.start(activity)).memory_bytes == memory
    await rig.restart()
    assert rig.plan().memory_bytes == memory
    assert (await rig.finish()).memory_bytes == memory


EARLY_ENDS = {
    "failed": ("failure", None),
    "cancelled": ("cancelled", None),
    "timed out": ("timed_out", None),
    "lost a process": ("success", Incident(IncidentType.WITHIN_SIZE, GB // 50, GB)),
}


@pytest.mark.parametrize(("conclusion", "incident"), EARLY_ENDS.values(), ids=EARLY_ENDS)
async def test_no_streak_of_runs_that_end_early_lowers_a_size(rig, conclusion, incident):
    learned = await rig.learn()
    for run in range(55):
        await rig.start(Activity(0.1, run, GB // 50, incident=incident))
        assert await rig.finish(conclusion=conclusion, lasts=2) == learned
    await rig.start(Activity(200, 0, GB))
    assert await rig.finish() == learned


async def test_a_size_outlasts_the_runs_that_taught_it_while_the_job_keeps_failing(rig):
    learned = await rig.learn()
    await rig.site.database.write("DELETE FROM jobs")
    await rig.start(Activity(0.1, 0, GB // 50))
    assert await rig.finish(conclusion="failure", lasts=2) == learned


async def test_a_restart_in_mid_job_does_not_lose_the_peak_before_it(rig):
    await rig.start(Activity(200, 0, GB))
    await rig.restart()
    rig.plan(Activity(1, 0, GB // 50))
    await rig.finish()
    assert await rig.advisor.usage.of(1) == JobUsage("ci", "local", 200, GB)


async def test_a_job_that_was_killed_within_its_size_keeps_that_size(rig):
    learned, incident = await rig.learn(), Incident(IncidentType.WITHIN_SIZE, GB, int(1.2 * GB))
    assert await rig.start(Activity(1, 0, GB, incident=incident)) == learned
    assert await rig.finish(conclusion="failure") == learned
    await rig.restart()
    assert (await rig.advisor.usage.of(4)).incident == incident


async def test_a_job_is_not_credited_with_what_its_host_still_shows_of_the_last(rig):
    await rig.start(last := Activity(200, 0, GB, out_of_memory=True))
    await rig.finish()
    await rig.start(last)
    assert await rig.advisor.usage.of(2) == JobUsage("ci", "local")


async def test_held_time_is_no_part_of_a_duration_and_does_not_dilute_cpu(rig):
    await UsageStore(rig.site.database).put_held(dict.fromkeys([1, 2, 3], 60))
    assert await rig.learn() == Profile(5, 1.2 * GB, 40, 40, ("self-hosted",))


async def test_a_refused_job_keeps_its_reason_and_teaches_nothing(rig):
    for run in range(3):
        await rig.start(Activity(1, run, 1000, refusal="a fork"))
        profile = await rig.finish()
    assert (profile, (await rig.advisor.usage.of(1)).refusal) == (None, "a fork")


@pytest.mark.parametrize("news", [{"job_id": 1}, {"gone": True}])
async def test_a_job_that_is_learned_late_gets_what_its_runner_last_showed(rig, news):
    rig.plan(Activity(7, 0, GB), last_job_at=MONDAY)
    rig.plan()
    await rig.github_says(1, done=True)
    rig.plan(**news)
    assert await rig.advisor.usage.of(1) == JobUsage("ci", "local", 7, GB)


async def test_a_job_gets_nothing_of_the_jobs_before_and_after_it(rig):
    await rig.start(Activity(200, 0, GB))
    await rig.finish()
    rig.plan(Activity(1, 0, 5))
    await rig.start(None)
    assert await rig.advisor.usage.of(1) == JobUsage("ci", "local", 200, GB)
    assert await rig.advisor.usage.of(2) == JobUsage("ci", "local")


async def test_a_job_too_quick_for_its_host_to_see_still_has_its_place(rig):
    rig.plan()
    await rig.github_says(1, done=True)
    assert await rig.advisor.usage.of(1) == JobUsage("ci", "local")


async def test_a_kind_that_no_longer_runs_is_forgotten(rig):
    await rig.learn()
    await rig.site.clock.advance(29 * 86400)
    assert await rig.advisor.prune(rig.site.clock.now(), 10) == 1
    assert rig.plan() is None
