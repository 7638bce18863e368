"""Runners' cgroups, under real systemd, cgroup v2 and sudo. One guest serves the whole module."""

import asyncio
from pathlib import PurePosixPath

import pytest
import pytest_asyncio

from app.backends.ssh import protocol
from tests.e2e.test_guarantees import MB, assert_only_greedy_ends, holding
from tests.support.hurried import Hurried
from tests.support.stable import QUIET_HOST
from tests.systemd.guest import PATIENCE, Guest
from tests.systemd.service import CGROUPS, Service, begin, lend_simulator, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(4 * PATIENCE),
    pytest.mark.xdist_group("guest"),
    pytest.mark.asyncio(loop_scope="module"),
]

POOLS = {
    "build": {"labels": ["build"], "cpus": 1, "memory": "150MB"},
    "large": {"labels": ["large"], "cpus": 3, "memory": "600MB"},
}
ROOMY = {"ceiling": 4, "total_cpus": 8}
SYSTEM_UNIT = f"{CGROUPS}/system.slice/stablehand.service"
RELEASED_UNIT = """\
[Service]
ExecStart=/usr/bin/stablehand --config %h/stablehand.toml serve
KillMode=process
"""
SPIN = "taskset -c 0 sh -c 'while :; do :; done' &\n"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest")) as guest:
        yield guest


async def read(guest, cgroup, *names):
    return (await guest.run(f"cd {cgroup}; cat {' '.join(names)}")).split()


async def cpu_seconds(guest, *jobs):
    lines = await guest.run(f"grep -h usage_usec {' '.join(f'{j.cgroup}/cpu.stat' for j in jobs)}")
    return [int(number) / 1e6 for number in lines.split()[1::2]]


async def until_limited(guest, job, weight):
    await guest.run(f'until [ "$(cat {job.cgroup}/cpu.weight)" = {weight} ]; do sleep 1; done')


async def end(stable, guest, *jobs):
    """The jobs succeed, and their cgroups go."""
    for job in jobs:
        stable.sim.runs.finish(job)
    await until(lambda: all(job.conclusion for job in jobs))
    assert {job.conclusion for job in jobs} == {"success"}
    await until_removed(guest, *jobs)


async def until_removed(guest, *jobs):
    await guest.run("\n".join(f"while [ -e {job.cgroup} ]; do sleep 1; done" for job in jobs))


class TestSystemUnit:
    """The daemon is not root, and each runner has a user of its own. The unit has limits."""

    @pytest_asyncio.fixture(scope="class", loop_scope="module")
    @classmethod
    async def installed(cls, guest, tmp_path_factory):
        await guest.run(
            f"""useradd -m stable; install -d -o stable /srv/runners
            echo 'stable ALL=(root) NOPASSWD: ALL' >/etc/sudoers.d/installing
            cd /etc/systemd/system; mkdir stablehand.service.d; cd stablehand.service.d
            printf '[Service]\\nMemoryMax={1000 * MB}\\nTasksMax=300\\n' >limits.conf"""
        )
        host = {"root": "/srv/runners", "run_as": "%stablehand-jobs", "trust_jobs": None, **ROOMY}
        async with Service(tmp_path_factory.mktemp("system"), guest, "stable", 8001) as service:
            await guest.run("sudo stablehand hosts users --count 3", "stable")
            await service.set_up(hosts={"local": host}, pools=POOLS)
            await service.install("--system")
            await guest.run("rm /etc/sudoers.d/installing")
            yield service
            await guest.run("systemctl stop stablehand")

    @pytest_asyncio.fixture(loop_scope="module")
    async def service(self, installed, guest):
        """No test may cost the daemon its life, or leave a job to the next test."""
        yield installed
        log = await guest.run("journalctl -o cat -u stablehand")
        print(log)
        for job in list(installed.sim.runs.running):
            installed.sim.runs.cancel(job.run)
        assert "Traceback" not in log
        assert await guest.run("systemctl show --value -p NRestarts stablehand") == "0"

    async def test_each_runner_has_a_cgroup_that_is_killed_whole(self, service, guest):
        one, other = await begin(service), await begin(service)
        pid = await guest.run("systemctl show --value -p MainPID stablehand")
        daemon = CGROUPS + await guest.run(f"cut -d : -f 3 /proc/{pid}/cgroup")
        cgroups = {PurePosixPath(each) for each in (daemon, one.cgroup, other.cgroup)}
        assert [str(each.parent) for each in cgroups] == [SYSTEM_UNIT] * 3
        assert await read(guest, one.cgroup, "memory.max", "memory.high") == ["max", "max"]
        # No job user can signal this process, which is like one that a job has started by sudo.
        await guest.run(f"setsid sleep 777 >/dev/null 2>&1 & echo $! >{one.cgroup}/cgroup.procs")
        await end(service, guest, one)
        await guest.run("while pgrep -f '^sleep 777'; do sleep 1; done")
        await end(service, guest, other)

    async def test_a_user_manager_that_a_job_made_linger_ends_with_the_job(self, service, guest):
        job = await begin(service, script="loginctl enable-linger $(id -un); echo uid=$(id -u)")
        await until(lambda: "uid=" in job.output)
        uid = int(job.output.partition("uid=")[2])
        await guest.run(f"until systemctl -q is-active user@{uid}; do sleep 1; done")
        await end(service, guest, job)
        await guest.run(f"while [ -e /srv/runners/users/{uid} ]; do sleep 1; done")
        assert await guest.run(f"ls /var/lib/systemd/linger; pgrep -u {uid} || true") == ""

    async def test_the_units_memory_limit_counts(self, service):
        async def total():
            return (await service.get("/api/v1/hosts"))["hosts"][0]["total_memory_bytes"]

        assert 750 * MB < await until(total) < 1000 * MB

    async def test_busy_cpus_are_shared_by_size_however_many_processes_ask(self, service, guest):
        large, small = await begin(service, "large", SPIN), await begin(service, "build", SPIN * 12)
        await until_limited(guest, large, 300)
        await until_limited(guest, small, 100)
        # Until it is pinned, a process starts up on the idle CPU, and that time would count too.
        await guest.run("until [ $(pgrep -c -f '^sh -c while :') = 13 ]; do sleep 1; done")
        before = await cpu_seconds(guest, large, small)

        async def used():
            await asyncio.sleep(2)
            now = await cpu_seconds(guest, large, small)
            return sum(now) - sum(before) > 8 and [a - b for a, b in zip(now, before, strict=True)]

        by_large, by_small = await until(used)
        assert by_large / by_small == pytest.approx(3, rel=0.35)
        assert (await read(guest, small.cgroup, "cpu.max"))[0] == "max"
        await end(service, guest, large, small)

    async def test_a_job_that_forks_without_end_fails_alone(self, service, guest):
        good = await begin(service, script="until [ -e /run/bombed ]; do sleep 1; done")
        bomb = await begin(service, script="bomb() { bomb | bomb & sleep 600; }; bomb")
        said = await service.until_said(bomb, lambda said: said["ended_by"])
        assert "the limit of 150 processes" in said["ended_by"]
        await until_removed(guest, bomb)
        assert await read(guest, good.cgroup, "pids.max", "pids.events") == ["150", "max", "0"]
        await guest.run("touch /run/bombed")
        await end(service, guest, good)

    async def test_use_comes_from_the_cgroup_and_leaves_out_cached_files(self, service, guest):
        """No sample of processes would see a tmpfs, or the whole of a short-lived orphan."""
        orphan = "import time\nwhile time.process_time() < 0.5: pass"
        script = f"""
            until [ -e /run/measured ]; do sleep 1; done
            for n in $(seq 8); do (python3 -IS -c '{orphan}' &) | cat; done
            dd if=/dev/zero of=cached bs=1MB count=200
            dd if=/dev/zero of=/dev/shm/held bs=1MB count=160
            echo written"""
        job = await begin(service, script=script)
        await service.until_said(job, lambda said: said["usage"])
        [before] = await cpu_seconds(guest, job)
        await guest.run("touch /run/measured")
        await until(lambda: "written" in job.output)
        await service.until_said(job, lambda said: said["usage"]["peak_memory_bytes"] > 160 * MB)
        assert int((await read(guest, job.cgroup, "memory.current"))[0]) > 360 * MB
        [after] = await cpu_seconds(guest, job)
        await end(service, guest, job)
        usage = (await service.until_said(job, lambda said: said["conclusion"]))["usage"]
        assert 160 * MB < usage["peak_memory_bytes"] < 220 * MB
        assert usage["cpu_s"] > 0.9 * (after - before) > 3.6

    async def test_the_job_furthest_over_its_size_ends_and_no_other(self, service, guest):
        good = await begin(service, "large", holding(450, python="python3"))
        await service.until_said(
            good, lambda said: said["usage"] and said["usage"]["peak_memory_bytes"] > 450 * MB
        )
        greedy = await begin(service, script=holding(110, processes=6, python="python3"))
        await service.until_said(greedy, lambda said: said["ended_by"])
        assert "its size was 150MB" in await assert_only_greedy_ends(service, good, greedy)
        await until_removed(guest, greedy)
        await guest.run(f"echo 1 >{good.cgroup}/cgroup.kill")
        await until_removed(guest, good)

    async def test_runners_keep_their_cgroups_through_a_restart(self, service, guest):
        job = await begin(service, "large")
        await guest.run("systemctl daemon-reload; systemctl restart stablehand")
        await service.until_up()
        await until_limited(guest, job, 300)
        assert await read(guest, job.cgroup, "pids.max") == ["150"]
        later = await begin(service)
        await until_limited(guest, later, 100)
        await end(service, guest, job, later)


async def test_a_user_unit_takes_over_runners_from_one_that_was_not_delegated(guest, tmp_path):
    await guest.run(
        """useradd -m person; useradd -m shared; loginctl enable-linger person
        echo 'person ALL=(shared) NOPASSWD: /usr/bin/env -i /bin/sh -s' >/etc/sudoers.d/person
        install -d -o person /srv/person"""
    )
    host = {"root": "/srv/person", "run_as": "shared", "trust_jobs": None, **ROOMY}
    async with Service(tmp_path, guest, "person", 8002) as service:
        await service.set_up(hosts={"local": host}, pools=POOLS)
        await guest.run("mkdir -p .config/systemd/user", "person")
        await guest.write(".config/systemd/user/stablehand.service", RELEASED_UNIT, "person")
        await guest.run("systemctl --user start stablehand", "person")
        await service.until_up()
        early = await begin(service, "large")
        unit = early.cgroup
        assert unit.endswith("/stablehand.service")
        assert await guest.run(f"find {unit} -mindepth 1 -type d") == ""

        await service.install()
        early.cgroup = f"{unit}/runner-{early.runner.name}-*"
        await until_limited(guest, early, 300)
        listener = await guest.run("pgrep -u shared Runner.Listener")
        assert listener in await read(guest, early.cgroup, "cgroup.procs")

        await guest.run("systemctl --user restart stablehand", "person")
        await service.until_up()
        await until_limited(guest, early, 300)
        later = await begin(service)
        assert later.cgroup.startswith(f"{unit}/runner-")
        await end(service, guest, early, later)
        await guest.run("systemctl --user stop stablehand", "person")


async def test_an_agent_gives_cgroups_only_where_its_user_lingers(guest, tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE", PATIENCE)
    await guest.run("useradd -m far")
    far = {"ssh": "far@guest", "ssh_config_file": str(guest.config), "trust_jobs": True}
    far["total_memory"] = "1GB"
    config = {"hosts": {"local": None, "far": {**far, **QUIET_HOST, **ROOMY}}, "pools": POOLS}
    async with Hurried(tmp_path) as stable:
        lend_simulator(guest, stable.sim)
        async with stable.running(**config):
            plain = await begin(stable)
            assert PurePosixPath(plain.cgroup).match("session-*.scope")
        await guest.run("loginctl enable-linger far")
        async with stable.running():
            first = await begin(stable, "large")
            assert PurePosixPath(first.cgroup).match("stablehand-agent.scope/runner-*")
            await until_limited(guest, first, 300)
        async with stable.running():
            second = await begin(stable)
            assert PurePosixPath(second.cgroup).parent == PurePosixPath(first.cgroup).parent
            await until_limited(guest, second, 100)
            await end(stable, guest, first, second)
            stable.sim.runs.finish(plain)
            assert await until(lambda: plain.conclusion) == "success"
