from dataclasses import replace

import pytest

from app.backends import registry
from app.scaler.hosts import packages
from tests.support.pretend import PretendBackend
from tests.support.waiting import eventually

DAY = 86400


async def version_of_a_job(hurried):
    job = hurried.sim.queue(hurried.repo, ["build"])
    await eventually(lambda: job.conclusion == "success")
    return job.runner.version


async def problem(hurried, topic):
    listed = (await hurried.get("/api/v1/problems"))["problems"]
    return next((each for each in listed if each["key"] == f"host:local:{topic}"), None)


async def test_jobs_go_on_through_a_broken_release_and_move_to_the_mended_one(hurried, monkeypatch):
    monkeypatch.setattr(packages, "MENDING_INTERVAL", 0.5)
    async with hurried.running():
        assert await version_of_a_job(hurried) == "2.336.0"
    hurried.sim.releases.broken.add("2.337.0")
    hurried.sim.releases.publish("2.337.0")
    async with hurried.running() as sim:
        said = await eventually(lambda: problem(hurried, "release"))
        assert said["summary"].startswith(
            "Runner 2.337.0 cannot be used on host local, which keeps running jobs with 2.336.0."
        )
        assert await version_of_a_job(hurried) == "2.336.0"
        sim.releases.broken.clear()

        async def is_over():
            return not await problem(hurried, "release")

        await eventually(is_over)
        assert await version_of_a_job(hurried) == "2.337.0"


@pytest.mark.parametrize(("days", "level"), [(5, "warning"), (-1, "error"), (None, "warning")])
async def test_a_pinned_version_is_run_and_its_cut_off_is_announced(hurried, days, level):
    if days:
        hurried.sim.releases.announce_cut_off("2.335.1", hurried.clock.now() + days * DAY)
    async with hurried.running(hosts={"local": {"runner_version": "2.335.1"}}):
        said = await eventually(lambda: problem(hurried, "cut-off"))
        assert "giving jobs to runner 2.335.1" in said["summary"]
        assert '`hosts.local.runner_version` to "2.336.0"' in said["next_step"]
        assert said["level"] == level
        if days == 5:
            assert await version_of_a_job(hurried) == "2.335.1"


async def test_a_pinned_version_is_checked_against_its_release_notes(hurried):
    hurried.sim.releases.corrupt = True
    async with hurried.running(hosts={"local": {"runner_version": "2.335.1"}}):
        said = await eventually(lambda: problem(hurried, "package"))
        assert "runner 2.335.1: the download does not have the checksum" in said["summary"]


async def test_an_outdated_image_is_announced_until_a_rebuilt_one_runs(hurried, monkeypatch):
    PretendBackend.install(hurried.sim, monkeypatch)
    monkeypatch.setitem(registry.BACKENDS, "docker", registry.BACKENDS["process"])
    plain, version = PretendBackend._instance, "2.330.0"
    monkeypatch.setattr(PretendBackend, "_instance", lambda *a: replace(plain(*a), version=version))
    hurried.sim.releases.announce_cut_off(version, hurried.clock.now() + DAY)
    host = {"backend": "docker", "image": "mine:1", "root": None, "trust_jobs": None}

    async def is_over():
        return not await problem(hurried, "cut-off:build")

    async with hurried.running(hosts={"local": host}):
        await version_of_a_job(hurried)
        said = await eventually(lambda: problem(hurried, "cut-off:build"))
        assert "pool build's image on host local runs that version" in said["summary"]
        version = "2.336.0"
        await version_of_a_job(hurried)
        await eventually(is_over)


async def test_a_distant_cut_off_is_not_yet_a_problem(hurried):
    hurried.sim.releases.announce_cut_off("2.335.1", hurried.clock.now() + 20 * DAY)
    async with hurried.running(hosts={"local": {"runner_version": "2.335.1"}}):
        await eventually(lambda: hurried.services.monitor.assess().situation.cut_offs)
        assert not await problem(hurried, "cut-off")
