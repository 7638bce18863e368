"""Whose jobs run, with the daemon, the simulator and real runners' guards."""

import pytest

from app.simulator.model import JobSpec
from tests.support.waiting import eventually


@pytest.mark.parametrize("lifecycle", ["ephemeral", "persistent"])
async def test_an_organizations_runner_serves_only_the_repos_that_the_app_has(hurried, lifecycle):
    sim, web = hurried.sim, hurried.repo
    other = sim.add_repo("acme/other")
    sim.select(hurried.installation, [web])
    seen = set()

    async def conclusion(repo):
        """Wait for an idle runner that knows the App's repos of now, and give it a job."""

        def renewed():
            runners = hurried.services.scaler.snapshot.runners
            hashes = {runner.spec.trust.selected_repos_hash for runner in runners}
            return {r.state for r in runners} == {"idle"} and not hashes & seen and hashes

        await hurried.clock.until(renewed, within=600, step=2)
        hashes = renewed()
        job = sim.queue(repo, ["build"], script="true")
        await eventually(lambda: job.conclusion)
        return job.conclusion, hashes

    pool = {"scope": "org", "min": 1, "max": 1, "lifecycle": lifecycle}
    async with hurried.running(pools={"build": pool}):
        for selected, expected in [([web], "failure"), (None, "success"), ([web], "failure")]:
            sim.select(hurried.installation, selected)
            outcome, seen = await conclusion(other)
            assert outcome == expected


async def test_a_release_pool_serves_its_branches_and_says_why_another_waits(hurried):
    async with hurried.running(pools={"build": {"branches": ["main", "v*"]}}) as sim:
        spec = JobSpec(labels=["build"], script="true")
        (release,) = sim.runs.create(hurried.repo, spec, branch="v1.0").jobs
        await eventually(lambda: release.conclusion == "success")
        (other,) = sim.runs.create(hurried.repo, spec, branch="MAIN").jobs
        assert "The job runs on MAIN" in str(await hurried.until_cause(other, "refused"))
