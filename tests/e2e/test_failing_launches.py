"""A launch that failed stays a problem until one works, or until nothing would launch there."""

from tests.support.stable import QUIET_HOST
from tests.support.waiting import eventually

SPARE = {"root": "spare", "trust_jobs": True, "ceiling": 2, **QUIET_HOST}
RESTFUL = {"interval": "10m", "idle_interval": "10m"}


def failing(h):
    return [p for p in h.services.monitor.assess().problems if p.retry_pool]


async def fail_once_on_spare(h):
    h.sim.faults.break_runners("crash-at-start", times=1)
    await h.clock.until(lambda: h.services.demand.repos.complete, 30)
    await h.request(
        "POST", "/api/v1/runners", json={"pool": "build", "target": "acme/web", "host": "spare"}
    )
    await h.clock.until(lambda: failing(h) and not h.services.scaler.snapshot.runners, 60)


async def test_it_outlasts_hours_and_a_restart_and_a_trial_goes_where_it_failed(hurried):
    h = hurried
    async with h.running(hosts={"spare": SPARE}, poll=RESTFUL):
        await fail_once_on_spare(h)
        before = failing(h)
        await h.clock.skip(7200, step=600)
        assert failing(h) == before
    async with h.running():
        await h.clock.until(lambda: failing(h) == before, 10)
        trial = await h.services.controls.try_launch("build")
        assert trial.values["host"] == "spare"
        await eventually(lambda: not failing(h) and not h.services.scaler.snapshot.runners)
    async with h.running():
        assert not h.services.scaler.snapshot.backoffs


async def test_it_is_dropped_once_the_pool_leaves_that_host(hurried):
    async with hurried.running(hosts={"spare": SPARE}):
        await fail_once_on_spare(hurried)
        hurried.configure(pools={"build": {"hosts": ["local"]}})
        await hurried.clock.until(lambda: not failing(hurried), 30)
