"""From a webhook to a runner. The clock stops when the runner's process has connected to GitHub.

That is later than the process's start. The baseline shows by how much: it is the same stand-in,
registered and unpacked beforehand, and started directly.
"""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import time

from app.simulator import JobSpec
from tests.bench.common import percentile, scratch_stable, show, spread
from tests.support.folders import matches
from tests.support.job_users import in_own_pid_namespace, with_own_pid_namespace
from tests.support.waiting import eventually

REGISTRATION = 0.3


async def start_bare(stable, count):
    sim = stable.sim
    repo = sim.repo_names.get("acme/bare") or sim.add_repo("acme/bare", workflows={})
    folders = [stable.folder / "bare" / str(number) for number in range(count)]
    names = [f"bare-{len(sim.runners.made)}-{number}" for number in range(count)]
    runners = [sim.runners.register(repo, name, ["bare"], ephemeral=True) for name in names]
    for folder in folders:
        folder.exists() or sim.releases.unpack(folder)
    began = time.time()
    processes = [
        subprocess.Popen(
            [folder / "bin/Runner.Listener", "run"],
            env={"ACTIONS_RUNNER_INPUT_JITCONFIG": sim.broker.jit_config(runner)},
            stdout=subprocess.DEVNULL,
        )
        for folder, runner in zip(folders, runners, strict=True)
    ]
    await eventually(lambda: all(runner.connected_at for runner in runners))
    for process, runner in zip(processes, runners, strict=True):
        process.kill()
        process.wait()
        sim.runners.remove(runner)
    return max(runner.connected_at for runner in runners) - began


async def serve(stable, matrix=1, pause=0.1):
    began = time.time()
    run = stable.sim.runs.create(stable.repo, JobSpec("test", ["build"], None, matrix=matrix))
    await eventually(lambda: all(job.runner for job in run.jobs), 120)
    for job in run.jobs:
        stable.sim.runs.finish(job)
    await stable.until_runners(0)
    await asyncio.sleep(pause)
    return max(job.runner.connected_at for job in run.jobs) - began


async def one_job(users=0):
    async with scratch_stable(users) as stable:
        await stable.start()
        await serve(stable)
        times = [await serve(stable) for _ in range(200)]
        bare = [await start_bare(stable, 1) for _ in range(50)]
    met = percentile(times, 0.5) <= 0.1 and percentile(times, 0.99) <= 0.25
    target = "p50 <= 100 ms, p99 <= 250 ms"
    figure = "Webhook to runner" + ", with a user for each runner, through sudo" * bool(users)
    show(figure, spread(times), target, met, f"the runner alone, {spread(bare)}")


async def one_job_with_users():
    """It kills by user, so it runs in a PID namespace of its own."""
    if in_own_pid_namespace():
        return await one_job(users=8)
    if os.geteuid() != 0:
        return print("\nThe launch with a user for each runner needs root, to make users.")
    again = with_own_pid_namespace(sys.executable, "-um", "tests.bench.groups", "launch-users")
    return subprocess.run(again, check=True)


async def matrix():
    async with scratch_stable() as stable:
        await stable.start(hosts={"local": {"ceiling": 33, "max_runners": 33}})
        await serve(stable)
        stable.sim.webhooks.parallel = 8
        stable.sim.faults.delay(REGISTRATION, path="jitconfig")
        times = [await serve(stable, 33, pause=1) for _ in range(5)]
        bare = REGISTRATION + await start_bare(stable, 33)
    measured = f"median {percentile(times, 0.5):.2f} s, slowest {max(times):.2f} s (n=5)"
    baseline = f"one registration, then 33 runners alone, {bare:.2f} s"
    show("A 33-job matrix, 300 ms a registration", measured, "<= 3 s", max(times) <= 3, baseline)


async def large_package():
    async with scratch_stable() as stable:
        stable.sim.releases.pad(9000, 500 * 10**6)
        stable.sim.releases.archive()
        await stable.start()
        await serve(stable, pause=4)
        times = [await serve(stable, pause=4) for _ in range(5)]
        await stable.stop()
        shutil.rmtree(stable.root)
        folder = stable.sim.releases.unpack(stable.folder / "unpacked")
        began = time.time()
        subprocess.run(["cp", "-a", folder, stable.folder / "copy"], check=True)
        copy = time.time() - began
    figure = "Webhook to runner, with a package of 9,000 files and 500 MB, jobs 4 s apart"
    met = percentile(times, 0.5) <= 0.15
    show(figure, spread(times), "p50 <= 150 ms", met, f"one `cp -a` of it, {copy * 1000:.0f} ms")


async def large_burst():
    """Taking a spare copy costs time for each file and none for its bytes, so these are small."""

    def spares():
        with contextlib.suppress(FileNotFoundError):  # the mode is that of a finished copy
            return sum(
                copy.stat().st_mode == 0o40755 for copy in matches(stable.root, "*/scratch/*")
            )

    async def spares_are_made():
        await eventually(lambda: not matches(stable.root, "*/slots/*") and spares() == 10, 300)
        await asyncio.to_thread(os.sync)  # as after any quiet minute

    async with scratch_stable() as stable:
        stable.sim.releases.pad(9000, 54 * 10**6)  # just too large to be copied on demand
        stable.sim.releases.archive()
        await stable.start(hosts={"local": {"ceiling": 10}})
        times = []
        for _ in range(3):
            await spares_are_made()
            times.append(await serve(stable, 10))
        await stable.stop()
        shutil.rmtree(stable.root)
        folder = stable.sim.releases.unpack(stable.folder / "unpacked")
        began = time.time()
        for copying in [subprocess.Popen(["cp", "-a", folder, f"{folder}{n}"]) for n in range(10)]:
            copying.wait()
        baseline = f"ten `cp -a` of it at once, {time.time() - began:.1f} s"
    figure = "Ten runners at once with `trust_jobs`, each in its own copy of 9,000 files and 54 MB"
    measured = f"median {percentile(times, 0.5):.2f} s, slowest {max(times):.2f} s (n=3)"
    show(figure, measured, "<= 3 s", max(times) <= 3, baseline)
