"""Records the fixtures in this folder: `python -m tests.webhooks.scenarios`."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from app.simulator import JobSpec
from tests.support.stable import COMMAND, Stable
from tests.support.waiting import eventually

FIXTURES = Path(__file__).parent / "fixtures"


def spec(name, **fields):
    return JobSpec(name, ["self-hosted", "build"], duration=None, **fields)


def matrix(runs, repo):
    first, second, _ = runs.create(repo, spec("test", matrix=3)).jobs
    runs.finish(first)
    runs.start(second)


def needs(runs, repo):
    runs.finish(runs.create(repo, spec("build"), spec("deploy", needs=["build"])).job("build"))


def approval(runs, repo):
    run = runs.create(repo, spec("deploy", environment="production"))
    runs.approve(run)
    runs.start(run.job("deploy"))


def cancellation(runs, repo):
    runs.cancel(runs.create(repo, spec("build")))


def rerun(runs, repo):
    run = runs.create(repo, spec("lint"), spec("test"))
    runs.finish(run.job("lint"))
    runs.finish(run.job("test"), "failure")
    runs.rerun(run, failed_only=True)


async def record(stable, scenario, folder):
    """Play a scenario under `stablehand webhooks record`, and return the command's status."""
    command = (*COMMAND, "--config", stable.config_path, "webhooks", "record", folder)
    recorder = await asyncio.create_subprocess_exec(
        *command, env=stable.env, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert b"Recording" in await recorder.stdout.readline()
        before = len(stable.sim.webhooks.log)
        scenario(stable.sim.runs, stable.repo)
        await stable.sim.webhooks.drain()
        await eventually(
            lambda: len(list(folder.iterdir())) == len(stable.sim.webhooks.log) - before
        )
    finally:
        recorder.terminate()
        await recorder.communicate()
    return recorder.returncode


async def main():
    shutil.rmtree(FIXTURES, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        async with Stable(Path(folder)) as stable:
            await stable.start(autoscale="off")
            for scenario in (matrix, needs, approval, cancellation, rerun):
                await record(stable, scenario, FIXTURES / scenario.__name__)


if __name__ == "__main__":
    asyncio.run(main())
