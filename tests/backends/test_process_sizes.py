"""What a process host does with its jobs' sizes, also as a daemon that is not root."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from app.backends.machine import memory, oom
from app.backends.machine.trees import Kinship, ProcessTrees
from app.model.host import Pressure
from app.model.instance import IncidentType, Phase
from app.model.size import JobSize, SizeSource
from tests.backends.processes import instance, reaches
from tests.support.cgroups import own_cgroup
from tests.support.needs import need
from tests.support.waiting import eventually

MB = 10**6


@pytest.fixture(autouse=True)
def _on_linux():
    need(sys.platform == "linux", "Linux, for its OOM killer and its autogroups")


def size(cpus=1, megabytes=100):
    return JobSize(cpus, megabytes * MB, SizeSource.POOL)


def holding(megabytes):
    """It works for any user, who may not be able to run the tests' own Python."""
    return f"{{ head -c {megabytes * MB} /dev/zero; sleep 600; }} | tail -c {megabytes * MB}"


async def activity_of(backend, name, check):
    async def passing():
        activity = (await instance(backend, name)).activity
        return activity and check(activity) and activity

    return await eventually(passing)


def niceness_of(process):
    return int(Path(f"/proc/{process.pid}/autogroup").read_text().split()[-1])


def need_autogroups():
    enabled = memory.read_kernel_file("/proc/sys/kernel/sched_autogroup_enabled").strip() == "1"
    need(enabled, "kernel.sched_autogroup_enabled")


async def test_a_daemon_that_is_not_root_ranks_a_job_over_its_size_and_then_ends_it(sudo_daemon):
    rig, sizes = sudo_daemon, {"good": size(megabytes=300), "greedy": size(megabytes=20)}
    with own_cgroup() as cgroup:
        cgroup.limit_memory(400 * MB)
        async with rig.prepared() as backend:
            await backend.resize(sizes)
            for name in sizes:
                await backend.start(rig.spec(name, size=sizes[name]))
                cgroup.take(int(await rig.ask(name, "echo $$")))
            score = await rig.ask("good", "echo $PIPELINE_JOB_OOMSCOREADJ")
            assert await rig.ask("good", "cat /proc/self/oom_score_adj") == score
            good = await rig.start_worker("good", holding(200))
            greedy = await rig.start_worker("greedy", holding(60))

            async def has_score(worker, score):
                await backend.instances()
                return {memory.oom_score_adj_of(step.pid) for step in worker.children()} == {score}

            await eventually(lambda: has_score(greedy, 1000))
            await eventually(lambda: has_score(good, 250))  # Its size is three quarters.
            rig.tell("greedy", f"for _ in 1 2 3 4; do {holding(60)} & sleep 0.2; done")
            ended = await reaches(backend, "greedy", Phase.EXITED)
            assert ended.activity.incident.kind is IncidentType.OVER_SIZE
            await eventually(lambda: not rig.processes("greedy"))
            spared = (await instance(backend, "good")).activity
            assert spared.memory_bytes > 200 * MB
            assert (spared.incident, spared.out_of_memory) == (None, False)


async def test_a_smaller_jobs_autogroup_is_nicer_for_as_long_as_a_larger_one_runs(sudo_daemon):
    need_autogroups()
    async with sudo_daemon.prepared() as backend:
        await backend.resize({"small": size(cpus=1), "large": size(cpus=3)})
        for name in ("small", "large"):
            await backend.start(sudo_daemon.spec(name))
        small, large = [await sudo_daemon.start_worker(name) for name in ("small", "large")]
        await backend.instances()
        await eventually(lambda: niceness_of(small) == 5)  # 1.25 ** 5 is about 3.
        assert (niceness_of(large), small.nice()) == (0, os.nice(0))
        await backend.stop("large")
        await eventually(lambda: niceness_of(small) == 0)


async def test_a_forged_mark_does_not_charge_a_process_to_another_users_job(sudo_daemon):
    async with sudo_daemon.prepared() as backend:
        await backend.start(sudo_daemon.spec("a"))
        listener = psutil.Process(int(await sudo_daemon.ask("a", "echo $$")))
        forge = "(ulimit -S -w 77; sleep 600 >/dev/null 2>&1 & echo $!)"
        orphan, uid = int(await sudo_daemon.ask("a", forge)), listener.uids().real

        def is_charged(kinship):
            tree = ProcessTrees().sample({listener.pid: kinship})[listener.pid]
            assert listener.ppid() not in [process.pid for process in tree]
            return orphan in [process.pid for process in tree]

        assert not is_charged(Kinship(uid + 1, owns_user=True, mark=77))
        assert is_charged(Kinship(uid, owns_user=True, mark=1))
        assert is_charged(Kinship(uid, owns_user=False, mark=77))
        assert not is_charged(Kinship(uid, owns_user=False, mark=1))


async def test_on_macos_the_job_that_overran_under_pressure_is_named_and_runs_on(
    process, monkeypatch
):
    monkeypatch.setattr(oom.OomKiller, "_look", oom.OomKiller._look_on_macos)
    monkeypatch.setattr(oom, "MACOS_INTERVAL", 0.05)
    monkeypatch.setattr(memory, "read_macos", lambda: memory.MemoryReading(Pressure.CRITICAL, 0))
    async with process.prepared() as backend:
        await backend.resize({"good": size(megabytes=300), "greedy": size(megabytes=20)})
        for name in ("good", "greedy"):
            await backend.start(process.spec(name))
            worker = await process.start_worker(name, holding(60))
        overran = await activity_of(backend, "greedy", lambda used: used.incident)
        assert overran.incident.kind is IncidentType.CAUSED_PRESSURE
        assert worker.children()
        assert (await instance(backend, "good")).activity.incident is None
