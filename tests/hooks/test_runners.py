"""The hooks inside whole runners: the simulator's stand-ins, which read `.env` and keep logs."""

import asyncio
import os

import pytest

import hooks
from app.job_hooks.runners import install
from app.simulator import JobSpec, Simulator
from tests.support.owned import kill_group
from tests.support.waiting import eventually


@pytest.fixture
async def sim():
    async with Simulator() as sim:
        yield sim


@pytest.fixture
async def start():
    listeners = []

    async def start(folder, **env):
        listener = await asyncio.create_subprocess_exec(
            *(folder / "bin/Runner.Listener", "run"),
            env={"PATH": os.environ["PATH"], **env},
            stdout=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        listeners.append(listener)

    yield start
    for listener in listeners:
        kill_group(listener)
        await listener.wait()


def hook_log(job):
    return job.outputs.get("started-hook", "")


async def test_hand_registered_runners_take_turns_and_a_cancelled_job_leaves(sim, start, machine):
    repo = sim.add_repo("acme/web")
    machine.publish()
    for name in ("one", "two", "three"):
        await sim.releases.hand_register(machine.path / name, repo)
        install(machine.path / name, machine.folder, None, {})
        await start(machine.path / name)
    first = sim.queue(repo, duration=None)
    await eventually(lambda: "main" in first.steps)
    cancelled, last = sim.queue(repo, duration=None), sim.queue(repo, duration=0)
    await eventually(lambda: "holding" in hook_log(cancelled) and "holding" in hook_log(last))

    sim.runs.cancel(cancelled.run)
    await eventually(lambda: cancelled.conclusion)
    assert "cancelled while it was held" in hook_log(cancelled)
    assert "main" not in last.steps

    sim.runs.finish(first)
    assert await eventually(lambda: last.conclusion) == "success"


async def test_a_forks_job_runs_none_of_its_steps(sim, start, tmp_path):
    repo = sim.add_repo("acme/web")
    await sim.releases.hand_register(tmp_path / "runner", repo)
    await start(
        tmp_path / "runner",
        ACTIONS_RUNNER_HOOK_JOB_STARTED=str(hooks.FOLDER / "guard.sh"),
        STABLEHAND_GUARD_REPOS="acme/*",
        STABLEHAND_GUARD_EVENTS="*",
        STABLEHAND_GUARD_PUBLIC="refuse",
        STABLEHAND_GUARD_FORKS="refuse",
    )
    (forked,) = sim.runs.create(repo, JobSpec("test", duration=0), fork=True).jobs
    (own,) = sim.runs.create(repo, JobSpec("test", duration=0), event="pull_request").jobs
    await eventually(lambda: forked.conclusion and own.conclusion)
    assert (forked.conclusion, forked.steps) == ("failure", [])
    assert "comes from a fork" in hook_log(forked)
    assert own.conclusion == "success"
