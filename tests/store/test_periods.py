from app.store.periods import jobs_on_host, sampled_runs
from app.store.usage import JobUsage, UsageStore
from tests.capacity.conftest import bare, site

__all__ = ["bare", "site"]


async def test_a_hosts_jobs_include_those_that_reach_into_the_period(site):
    [long] = await site.ran(0, wait=0, duration=90_000)
    before, first, inside, elsewhere, last, after = await site.ran(
        *(800, 950, 1200, 1300, 1990, 2000), wait=0
    )
    here = dict.fromkeys([long, before, first, inside, last, after], JobUsage("ci", "a"))
    await UsageStore(site.database).put({**here, elsewhere: JobUsage("ci", "b")})

    async def found(limit):
        return [job.id for job in await jobs_on_host(site.database, "a", 1000, 2000, limit)]

    assert await found(10) == [last, inside, first, long]
    assert await found(2) == [last, inside]
    assert await jobs_on_host(site.database, "a", 100_000, 200_000, 10) == []


async def test_many_runs_are_sampled_evenly_and_the_latest_is_among_them(site):
    ids = await site.ran(*range(0, 10_000, 100), workflow="CI")
    await site.ran(500, workflow="CI", name="lint")
    jobs, one_in = await sampled_runs(site.database, 1, "CI", "test", (0, 20_000), 10)
    assert ([job.id for job in jobs], one_in) == (ids[9::10], 10)
    jobs, one_in = await sampled_runs(site.database, 1, "CI", None, (600, 700), 10)
    assert (sorted(job.name for job in jobs), one_in) == (["lint", "test"], 1)
