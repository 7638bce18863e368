"""The whole daemon with a group of job users, on its own machine and over SSH."""

import pwd
import shutil

import psutil

from app.backends.process import sudo_rule
from app.settings import ProcessHost
from app.simulator import JobSpec
from tests.backends.processes import sudoers
from tests.ssh.machines import Machine
from tests.support.folders import matches
from tests.support.job_users import open_folder
from tests.support.restores import Restores
from tests.support.waiting import eventually
from tests.users.unprivileged import unprivileged

# The agent's modules lie where only root can read them, so it loads them first.
AS_USER = """
import os, pkgutil, concurrent.futures.thread, encodings.idna, encodings.utf_8_sig, gzip
import app.cli.commands, app.backends, app.status.doctor.machine, app.job_hooks.machine
import app.backends.process, app.backends.ssh.agent, app.backends.ssh.protocol as protocol
protocol.Edition.ours()
os.initgroups({0.pw_name!r}, {0.pw_gid}), os.setgid({0.pw_gid}), os.setuid({0.pw_uid})
"""


async def serves_three_jobs_with_two_users(stable, group):
    spec = JobSpec("test", ["build"], None, matrix=3, script="id -un")
    jobs = stable.sim.runs.create(stable.repo, spec).jobs
    await eventually(lambda: sum("main" in job.outputs for job in jobs) == 2, 60)
    (waiting,) = (job for job in jobs if not job.runner)
    running = [job for job in jobs if job is not waiting]
    assert {job.outputs["main"].strip() for job in running} == set(group.users)
    said = await stable.until_cause(waiting, "host-limit")
    assert f"needs a user of its own, and {group.run_as} has 2 usable users" in str(said)

    stable.sim.runs.finish(running[0])
    assert await eventually(lambda: waiting.outputs.get("main")) == running[0].outputs["main"]
    for job in (running[1], waiting):
        stable.sim.runs.finish(job)
    await stable.until_clean()
    assert [job.conclusion for job in jobs] == ["success"] * 3


async def test_the_users_are_a_limit_with_a_cause_that_two_hosts_share():
    async with unprivileged(users=2) as stable:
        first = stable.config["hosts"]["local"] | {"ceiling": 1}
        await stable.start(hosts={"local": first, "second": first | {"ceiling": 8}})
        await serves_three_jobs_with_two_users(stable, stable.group)
        doctor = await stable.cli("doctor")
    assert f"Each runner has a user of {stable.group.run_as} to itself" in doctor.stdout


async def test_job_users_share_the_download_cache_and_cannot_write_to_it():
    async with unprivileged(users=2) as stable:
        restores = Restores(stable)
        await stable.start()
        await restores.go_cold_then_warm()
        await restores.until_archive_is_kept()
        downloads = restores.action.runner_downloads
        cache = '"$ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE"/../..'
        usable = "-type f -readable ! -name '*.tar.gz' -print -o ! -type s -writable -print"
        then = f'test -d {cache}/files; echo "$(id -un): $(find {cache} {usable} 2>/dev/null)."'
        await restores.run(matrix=2, then=then)
        await stable.until_clean()
    assert restores.action.runner_downloads == downloads
    last_lines = {job.output.splitlines()[-1] for job in restores.jobs}
    assert last_lines <= {f"{user}: ." for user in stable.group.users}


async def test_an_agent_that_is_not_root_lends_the_users_of_its_machine(stable, group, users):
    rule = sudo_rule(ProcessHost(run_as=group.run_as), users[0])
    with open_folder() as folder, Machine(folder / "mini") as machine, sudoers(rule):
        machine.install(before=AS_USER.format(pwd.getpwnam(users[0])))
        shutil.chown(machine.home, users[0])
        host = machine.host(run_as=group.run_as, trust_jobs=False, ceiling=8)
        await stable.start(hosts={"local": None, "mini": host})
        await serves_three_jobs_with_two_users(stable, group)
        await eventually(lambda: not matches(machine.home, "stablehand-runners/users/[0-9]*"))


async def test_on_a_persistent_runner_the_guard_kills_all_that_its_user_has_left():
    async with unprivileged(users=1) as stable:
        pool = {"lifecycle": "persistent", "min": 1, "max": 1, "repos": ["acme/web"]}
        await stable.start(pools={"build": pool})
        await stable.until_runners(1, "idle")
        await stable.stop()
        escape = "(ulimit -S -x unlimited; exec env -i setsid sleep 600 >/dev/null 2>&1 &)"
        first = stable.sim.queue(stable.repo, ["build"], script=escape)
        await eventually(lambda: first.conclusion)
        await eventually(lambda: "sleep" in [p.info["name"] for p in psutil.process_iter(["name"])])
        second = stable.sim.queue(stable.repo, ["build"], script="ps -o comm= -u $(id -u)")
        await eventually(lambda: second.conclusion)
    assert "Runner.Listener" in second.outputs["main"]
    assert "sleep" not in second.outputs["main"]
