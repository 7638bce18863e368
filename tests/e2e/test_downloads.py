"""Restores through the download cache, with the whole daemon, stand-in runners and real Node."""

import os
import signal
from pathlib import Path

import pytest

from app.simulator import ActionStep
from tests.ssh.machines import Machine
from tests.support.restores import CHECKS, SIZE, Restores, waiting_for
from tests.support.waiting import eventually


@pytest.fixture
def restores(stable):
    return Restores(stable)


def contents_of_files(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [path.read_bytes() for path in paths if path.is_file()]


async def test_the_second_job_is_served_from_disk_and_no_signature_is_kept(stable, restores):
    signed, sign = [], restores.store.sign
    restores.store.sign = lambda path: signed.append(sign(path)) or signed[-1]
    await stable.start()
    await restores.go_cold_then_warm()
    await stable.until_clean()
    await stable.stop()
    first, second = (url.rpartition("sig=")[2].encode() for url in signed)
    assert not any(first in each or second in each for each in contents_of_files(stable.folder))


async def test_each_job_is_shown_with_its_bytes_from_disk_and_from_the_network(stable, restores):
    async def downloads_of_a_new_job():
        await restores.run()
        await stable.until_clean()

        async def shown():
            return (await stable.get(f"/api/v1/jobs/{restores.jobs[0].id}"))["downloads"]

        downloads = await eventually(shown)
        return downloads["cached_bytes"], downloads["fetched_bytes"]

    await stable.start()
    assert await downloads_of_a_new_job() == (0, restores.blob.size)
    assert await downloads_of_a_new_job() == (restores.blob.size, 0)


async def test_a_matrix_of_eight_causes_one_download(stable, restores):
    store, go = restores.store, stable.folder / "go"
    await stable.start(hosts={"local": {"ceiling": 8}})
    jobs = restores.queue(matrix=8, first=[waiting_for(stable.sim, go)])
    await eventually(lambda: all(job.output for job in jobs), 120)
    # No job gets a byte of the file until all eight have asked for it.
    store.pause_after(0)
    go.touch()
    await eventually(lambda: len(store.log) == 8)
    store.resume()
    await restores.succeed(jobs)
    assert store.sent_bytes == restores.blob.size + 8 * CHECKS


async def test_a_fork_of_a_public_repo_is_served_on_an_organizations_runner(stable, restores):
    sim = stable.sim
    public = sim.add_repo("acme/open", private=False)
    public.owner.groups[1].allows_public_repositories = True
    restores.save(public)
    await stable.start(pools={"build": {"scope": "org", "allow_public": True, "allow_forks": True}})
    await restores.go_cold_then_warm(public, fork=True)
    assert restores.jobs[0].runner.target is public.owner


async def test_each_job_of_a_persistent_runner_is_served(stable, restores):
    pool = {"lifecycle": "persistent", "min": 1, "max": 1, "repos": ["acme/web"]}
    await stable.start(pools={"build": pool})
    await restores.go_cold_then_warm()
    assert len(stable.sim.runners.made) == 1


async def test_jobs_that_follow_each_other_at_once_keep_their_own_figures(stable, restores):
    pool = {"lifecycle": "persistent", "min": 1, "max": 1, "repos": ["acme/web"]}
    await stable.start(pools={"build": pool})
    await restores.succeed(jobs := restores.queue(matrix=5, then="sleep 1"))

    async def sums():
        found = [(await stable.get(f"/api/v1/jobs/{job.id}"))["downloads"] for job in jobs]
        return [each and sum(each.values()) for each in found] == [restores.blob.size] * 5

    await eventually(sums)
    await restores.until_archive_is_kept()


async def test_a_host_over_ssh_has_a_cache_of_its_own(stable, restores):
    with Machine(stable.folder / "mini") as machine:
        await stable.start(hosts={"local": None, "mini": machine.host()})
        await restores.go_cold_then_warm()
        [download] = await eventually(lambda: restores.kept("download"))
        [archive] = await restores.until_archive_is_kept()
    assert (download["host"], download["bytes"]) == ("mini", restores.blob.size)
    assert archive["host"] == "mini"


async def test_a_job_gets_new_bytes_and_nothing_that_the_origin_refuses(stable, restores):
    store, path = restores.store, restores.blob.path
    await stable.start()
    await restores.run()
    restores.save(stable.repo, seed=1)
    store.put(path, restores.blob.content)
    sign = store.sign
    store.sign = lambda _: sign(path)
    assert await restores.run() == restores.blob.size + CHECKS

    store.sign = lambda _: sign(path, lifetime=-1)
    [job] = restores.queue()
    assert await eventually(lambda: job.conclusion) == "failure"
    assert "was answered with 403" in job.output


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_a_job_gets_its_bytes_though_the_daemon_restarts_midway(stable, restores, ending):
    store = restores.store
    await stable.start()
    store.pause_after(SIZE // 3)
    jobs = restores.queue()
    await eventually(lambda: store.paused)
    await stable.kill(ending)
    await stable.start()
    assert not jobs[0].conclusion and not await restores.kept("download")
    store.resume()
    await restores.succeed(jobs)
    await restores.go_cold_then_warm()


async def test_a_job_that_starts_while_the_daemon_is_down_goes_to_the_origin(stable, restores):
    await stable.start(pools={"build": {"min": 1, "repos": ["acme/web"]}})
    await stable.until_runners(1, "idle")
    await stable.kill()
    assert await restores.run() == restores.blob.size


async def test_entries_and_an_idle_runners_ticket_survive_a_restart(stable, restores):
    await stable.start(pools={"build": {"min": 1, "max": 1, "repos": ["acme/web"]}})
    await restores.run()
    await eventually(lambda: restores.kept("download"))
    [idle] = await eventually(lambda: [r for r in stable.sim.runners.present if r.online])
    await stable.kill()
    await stable.start()
    await eventually(lambda: restores.kept("download"))
    await stable.until_runners(1, "idle")
    assert await restores.run() == CHECKS
    assert restores.jobs[0].runner is idle


async def test_a_public_actions_archive_is_kept_and_a_private_ones_is_not(stable, restores):
    sim, public = stable.sim, restores.action
    private = sim.actions.publish("acme/secret", {"index.js": b"// Hidden."}, private=True)
    await stable.start()
    for _ in range(2):
        # The cache fetches archives in order, so it has tried the private one by the end.
        steps = [ActionStep(private), ActionStep(public, {"key": "none"})]
        job = sim.queue(stable.repo, ["build"], uses=steps)
        assert await eventually(lambda job=job: job.conclusion) == "success", job.outputs
        [kept] = await restores.until_archive_is_kept()
    assert kept["bytes"] == len(public.archive)
    assert (public.runner_downloads, public.anonymous_downloads) == (1, 1)
    assert (private.runner_downloads, private.anonymous_downloads) == (2, 0)


async def test_with_the_cache_switched_off_every_job_goes_to_the_origin(stable, restores):
    await stable.start(downloads={"enabled": False})
    assert [await restores.run(), await restores.run()] == [restores.blob.size] * 2
    assert restores.action.runner_downloads == 2
