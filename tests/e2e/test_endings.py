"""How a job ended is found out, and is still known after the daemon has restarted."""

import signal

import pytest

from tests.e2e.test_persistent_fleets import EAGER
from tests.e2e.test_reconciler import start_a_job
from tests.support.waiting import eventually
from tests.web.test_jobs import text_of, why


def process(hurried, name):
    [found] = [each for each in hurried.own_processes() if each.info["name"] == name]
    return found


async def ended_by(hurried, job):
    return (await hurried.get(f"/api/v1/jobs/{job.id}"))["ended_by"]


@pytest.mark.parametrize(
    "pools", [{}, {"build": EAGER | {"max": 1}}], ids=["one job", "persistent"]
)
@pytest.mark.parametrize(
    ("name", "number", "sentence"),
    [
        (
            "Runner.Worker",
            signal.SIGKILL,
            "The worker process that ran the job was killed by SIGKILL.",
        ),
        ("Runner.Listener", signal.SIGINT, "The runner was told to shut down in mid-job."),
    ],
    ids=["worker killed", "listener interrupted"],
)
async def test_a_job_that_is_cut_off_says_so_although_its_listener_ends_well(
    hurried, pools, name, number, sentence
):
    async with hurried.running(pools=pools):
        job = await start_a_job(hurried)
        process(hurried, name).send_signal(number)
        assert await eventually(lambda: ended_by(hurried, job)) == sentence
        if not pools:
            await hurried.until_runners(0)
            log = await text_of(hurried, f"/runners/{job.runner.name}/log")
            assert sentence in log
            assert "The runner exited with code 0" not in log
    async with hurried.running():
        assert await ended_by(hurried, job) == sentence
        assert sentence in (await why(hurried, job.id)).out


async def test_a_job_that_fails_by_itself_was_ended_by_nobody(hurried):
    async with hurried.running(pools={"build": EAGER | {"max": 1}}) as sim:
        failed = sim.queue(hurried.repo, ["build"], script="exit 1")
        await eventually(lambda: failed.conclusion)
        killed = await start_a_job(hurried)
        process(hurried, "Runner.Worker").kill()
        await eventually(lambda: ended_by(hurried, killed))
        assert (failed.runner, await ended_by(hurried, failed)) == (killed.runner, None)


async def test_a_dead_runners_job_does_not_count_as_running_after_a_restart(hurried):
    async with hurried.running():
        job = await start_a_job(hurried)
        process(hurried, "Runner.Listener").kill()
        sentence = await eventually(lambda: ended_by(hurried, job))
    async with hurried.running():
        # The runner's row also tells of the death, but only until the runner is forgotten.
        hurried.services.fleet.drop(job.runner.name)
    async with hurried.running():
        seen = await hurried.get(f"/api/v1/jobs/{job.id}")
        assert (seen["standing"], seen["ended_by"]) == ("lost", sentence)
        assert sentence == "Its runner died. The runner exited with code 137."


async def test_a_death_is_found_although_github_failed_the_job_while_the_daemon_was_away(hurried):
    async with hurried.running() as sim:
        job = await start_a_job(hurried)
    process(hurried, "Runner.Listener").kill()
    await eventually(lambda: job.aborted and not hurried.listeners())
    sim.runs.complete(job, "failure")

    async def is_said():
        return "Its runner died." in (await ended_by(hurried, job) or "")

    async with hurried.running():
        await eventually(is_said)
