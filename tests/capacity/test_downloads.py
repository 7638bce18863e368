"""Which job is credited with what its host's download cache has counted."""

import pytest

from app.model.downloads import Downloaded
from app.model.instance import Activity
from app.store.usage import JobUsage
from tests.capacity.builders import MONDAY
from tests.capacity.test_sizes import GB, Rig

COLD, WARM = Downloaded(0, 900), Downloaded(900, 0)


@pytest.fixture
async def rig(site):
    """The persistent runner is in job 1, which has downloaded `COLD`."""
    rig = Rig(site)
    await rig.github_says(1)
    rig.plan(Activity(200, 0, GB, downloads=COLD), last_job_at=1, job_id=1, jobs_seen=1)
    return rig


async def downloads(rig):
    return [await rig.advisor.usage.downloads.of(id) for id in (1, 2)]


async def test_the_last_figure_survives_a_restart_and_goes_with_its_job(rig):
    await rig.finish()
    rig.plan(Activity(200, 0, GB, downloads=(last := Downloaded(5, 2000))))
    await rig.restart()
    rig.plan(Activity(0, 0, 0))
    assert await downloads(rig) == [last, None]
    await rig.site.demand.work.prune(MONDAY + 10**7, 100)
    assert await downloads(rig) == [None, None]


async def test_a_job_that_downloads_exactly_what_the_last_did_is_credited_too(rig):
    rig.plan(Activity(200, 0, GB, downloads=COLD), last_job_at=2, job_id=2, jobs_seen=2)
    assert await downloads(rig) == [COLD, COLD]


async def test_a_new_count_of_downloads_does_not_make_the_last_jobs_usage_look_new(rig):
    rig.plan(Activity(200, 0, GB), last_job_at=2, job_id=2, jobs_seen=2)
    assert await rig.advisor.usage.of(2) == JobUsage("ci", "local")


@pytest.mark.parametrize("last_job_at", [1, 1.5], ids=["still-busy", "idle-between"])
async def test_github_may_name_the_next_job_before_the_host_sees_it(rig, last_job_at):
    last = Downloaded(0, 2000)
    rig.plan(Activity(downloads=last), last_job_at=last_job_at, job_id=2)
    assert await downloads(rig) == [last, None]
    rig.plan(Activity(downloads=WARM), last_job_at=2, jobs_seen=2)
    assert await downloads(rig) == [last, WARM]


async def test_the_host_may_see_the_next_job_before_github_names_it(rig):
    rig.plan(Activity(downloads=WARM), last_job_at=2, jobs_seen=2)
    assert await downloads(rig) == [COLD, None]
    rig.plan(job_id=2)
    assert await downloads(rig) == [COLD, WARM]


async def test_a_restarted_listener_counts_its_jobs_from_zero(rig):
    rig.plan(jobs_seen=0)
    rig.plan(last_job_at=2, job_id=2)
    rig.plan(Activity(downloads=WARM), jobs_seen=1)
    assert await downloads(rig) == [COLD, WARM]


async def test_a_job_that_is_named_only_as_its_runner_goes_is_credited(site):
    rig = Rig(site)
    rig.plan(Activity(downloads=COLD), last_job_at=MONDAY, jobs_seen=1)
    await rig.github_says(1, done=True)
    rig.plan(gone=True)
    assert await downloads(rig) == [COLD, None]
