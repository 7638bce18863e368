"""A size is a guarantee: real jobs run out of memory and pids, in a cgroup that the test made."""

import asyncio
import shlex
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.backends.engines import ON_PODMAN, podman
from tests.engines.test_daemon import docker_host
from tests.status.test_alerts import hook
from tests.support.cgroups import own_cgroup
from tests.support.waiting import eventually

__all__ = ["hook", "podman"]

MB = 10**6
POOLS = {
    "build": {"labels": ["good"], "cpus": 0.5, "memory": "600MB"},
    "greedy": {"labels": ["greedy"], "cpus": 0.5, "memory": "150MB"},
}
ROOMY = {"ceiling": 4, "total_cpus": 8}


def holding(megabytes, processes=1, python=sys.executable, pause=0):
    """A step that starts these processes, and succeeds whatever becomes of them."""
    code = (
        f"import time; held = b'x' * {megabytes * MB}; print('held', flush=True); time.sleep(600)"
    )
    start = f"{shlex.join([python, '-IS', '-c', code])} & sleep {pause}\n"
    return start * processes + "wait\necho survived"


@pytest.fixture
def cgroup():
    with own_cgroup() as cgroup:
        cgroup.limit_memory(1000 * MB)
        yield cgroup


def queue(stable, label, script):
    return stable.sim.queue(stable.repo, [label], name=label, script=script)


async def until_said(stable, job, check):
    async def passing():
        reply = await stable.request("GET", f"/api/v1/jobs/{job.id}")
        return reply.ok and check(said := await reply.json()) and said

    return await eventually(passing, 60)


async def until_holding(stable, job, megabytes):
    def is_measured(said):
        return said["usage"] and (said["usage"]["peak_memory_bytes"] or 0) > megabytes * MB

    await until_said(stable, job, is_measured)


async def take_memory(cgroup, megabytes, score=0):
    """Run a program that is no job, and that grows until it has this much or is killed."""
    grow = f"[time.sleep(0.002) or b'x' * {MB} for _ in range({megabytes})]"
    code = f"import time; input(); held = {grow}"
    other = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdin=PIPE)
    cgroup.take(other.pid)
    Path(f"/proc/{other.pid}/oom_score_adj").write_text(str(score))
    await other.communicate(b"\n")


async def assert_only_greedy_ends(stable, good, greedy):
    await eventually(lambda: greedy.conclusion or "survived" in good.output, 60)
    assert "survived" not in good.output + greedy.output
    assert (good.conclusion, greedy.conclusion) == (None, "failure")
    said = await until_said(stable, greedy, lambda said: said["ended_by"])
    assert "was ended for being over its size" in said["ended_by"]
    assert (await stable.get(f"/api/v1/jobs/{good.id}"))["detail"] is None
    return said["ended_by"]


async def test_when_memory_runs_out_the_job_over_its_size_ends_and_an_alert_says_so(
    cgroup, stable, hook
):
    await stable.start(pools=POOLS, hosts={"local": ROOMY}, alerts={"urls": [hook.url]})
    cgroup.take(stable.process.pid)
    good = queue(stable, "good", holding(450))
    await until_holding(stable, good, 450)
    greedy = queue(stable, "greedy", holding(110, processes=6))
    ended_by = await assert_only_greedy_ends(stable, good, greedy)
    assert "its size was 150MB" in ended_by
    await eventually(lambda: any(ended_by in body["message"] for body in hook.bodies))

    await stable.stop()
    await stable.start()
    assert ended_by in (await stable.cli("why", greedy.id)).stdout


async def test_a_job_over_its_size_ends_though_the_kernel_killed_a_process_that_was_never_seen(
    cgroup, stable
):
    await stable.start(pools=POOLS)
    cgroup.take(stable.process.pid)
    greedy = queue(stable, "greedy", holding(90, processes=6))
    await until_holding(stable, greedy, 540)
    stable.process.send_signal(signal.SIGSTOP)
    await take_memory(cgroup, 600, score=1000)
    stable.process.send_signal(signal.SIGCONT)
    said = await until_said(stable, greedy, lambda said: said["ended_by"])
    assert "over its size" in said["ended_by"]


async def test_a_job_may_go_over_its_size_while_memory_is_free_or_only_cached(cgroup, stable):
    await stable.start(pools=POOLS)
    cgroup.take(stable.process.pid)
    code = f"""
import mmap, time
held = b"x" * {600 * MB}
with open("cached", "w+b") as file:
    for _ in range(700):
        file.write(bytes({MB}))
    mapped = mmap.mmap(file.fileno(), 0)
    sum(mapped[::4096])
    time.sleep(2)
"""
    job = queue(stable, "greedy", shlex.join([sys.executable, "-IS", "-c", code]))
    await eventually(lambda: job.conclusion, 60)
    assert job.conclusion == "success"
    said = await until_said(stable, job, lambda said: said["conclusion"])
    assert 600 * MB < said["usage"]["peak_memory_bytes"] < 750 * MB


async def test_a_job_that_is_killed_within_its_size_is_not_blamed(cgroup, stable):
    await stable.start(pools=POOLS)
    cgroup.take(stable.process.pid)
    good = queue(stable, "good", holding(450))
    await until_holding(stable, good, 450)
    await take_memory(cgroup, 600)
    said = await until_said(stable, good, lambda said: said["detail"])
    assert "within its size" in said["detail"]
    assert "use less" not in said["next_step"]


async def test_the_limits_of_the_daemons_cgroup_count(cgroup, stable):
    cgroup.limit_cpus(1.5)
    await stable.start()
    cgroup.take(stable.process.pid)

    async def totals():
        [host] = (await stable.get("/api/v1/hosts"))["hosts"]
        return host["total_cpus"] == 1.5 and host["total_memory_bytes"]

    assert 750 * MB < await eventually(totals) < 1000 * MB


async def test_a_job_that_forks_without_end_fails_alone(cgroup, stable):
    cgroup.limit_processes(2000)
    await stable.start(pools=POOLS, hosts={"local": {**ROOMY, "max_processes": 200}})
    cgroup.take(stable.process.pid)
    good = queue(stable, "good", "while :; do sleep 0.1; done")
    await eventually(lambda: "main" in good.steps)
    bomb = queue(stable, "greedy", "while :; do sleep 600 & sleep 0.005; done")
    said = await until_said(stable, bomb, lambda said: said["ended_by"])
    assert "the limit of 200 processes" in said["ended_by"]
    await stable.until_runners(1)
    assert good.conclusion is None
    assert not [each for each in stable.processes() if each.info["cmdline"] == ["sleep", "600"]]


@ON_PODMAN
@pytest.mark.parametrize("greedy_host", ["engine", "local"])
async def test_a_docker_host_and_a_process_host_choose_one_victim(
    cgroup, podman, hurried, monkeypatch, greedy_host
):
    """Both jobs are over their sizes, and the container's size is a share, which is no limit."""
    cgroup.take_containers(monkeypatch)
    room = {**ROOMY, "total_memory": "1200MB"}
    hosts = {"local": room, "engine": docker_host(hurried, podman, **room)}
    [good_host] = hosts.keys() - {greedy_host}
    pools = {
        "build": {"labels": ["good"], "hosts": [good_host], "min": 1, "max": 1},
        "greedy": {"labels": ["greedy"], "hosts": [greedy_host], "min": 1, "max": 1},
    }
    for pool in pools.values():
        pool["repos"] = ["acme/web"]
    async with hurried.running(hosts=hosts, pools=pools):
        await hurried.until_runners(2, "idle")
        for listener in hurried.listeners():
            cgroup.take(listener.pid)
        good = queue(hurried, "good", holding(320, python="python3"))
        await until_holding(hurried, good, 320)
        greedy = queue(hurried, "greedy", holding(110, processes=8, python="python3", pause=0.7))
        assert "its size was 300MB" in await assert_only_greedy_ends(hurried, good, greedy)


async def test_the_daemon_outlives_a_job_that_takes_all_the_pids_that_they_share(cgroup, stable):
    cgroup.limit_processes(300)
    await stable.start(pools=POOLS, hosts={"local": ROOMY})
    cgroup.take(stable.process.pid)
    forks = """import os, time
time.sleep(1)
while True:
    try: os.fork() or time.sleep(600)
    except OSError: time.sleep(0.01)"""
    bomb = queue(stable, "greedy", shlex.join([sys.executable, "-IS", "-c", forks]))
    said = await until_said(stable, bomb, lambda said: said["ended_by"])
    assert "the limit of 150 processes" in said["ended_by"]
    after = queue(stable, "good", "true")
    await eventually(lambda: after.conclusion == "success")
