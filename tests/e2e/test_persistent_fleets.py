"""Persistent and hand-registered runners, through the real daemon."""

import asyncio
import subprocess

from tests.support.folders import matches
from tests.support.waiting import eventually

EAGER = {"lifecycle": "persistent", "provision_unserved": True, "min_queued": "0", "cooldown": "0"}
SLOW_POLL = {"interval": "15s", "idle_interval": "15s"}


async def hand_register(stable, repo, labels=("build",)):
    folder = stable.folder / "fleet" / repo.name
    await stable.sim.releases.hand_register(folder, repo, labels, name="mac-mini")
    return folder


def listen(folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return asyncio.create_subprocess_exec(
        folder / "bin/Runner.Listener", "run", cwd=folder, **quiet
    )


async def run_a_job(stable, script="true"):
    job = stable.sim.queue(stable.repo, ["build"], script=script)
    await eventually(lambda: job.conclusion == "success")
    return job


async def test_a_persistent_runner_keeps_its_workspace_through_everything(stable):
    sim = stable.sim
    await stable.start(pools={"build": EAGER | {"max_per_repo": 1}})
    runner = (await run_a_job(stable, "echo warm > cache")).runner

    await stable.until_runners(1, "idle")
    sim.releases.publish("2.337.0")
    sim.runners.self_update(runner)
    await eventually(lambda: runner.online and runner.version == "2.337.0")

    [crashed] = stable.listeners()
    crashed.kill()
    await eventually(lambda: stable.listeners() not in ([], [crashed]) and runner.online)

    await stable.kill()
    stable.kill_processes()  # as a reboot does
    for file in stable.state_dir.glob("stablehand.db*"):  # as after a damaged database
        file.unlink()
    await stable.start()
    await eventually(lambda: stable.listeners() and runner.online)

    await stable.call("POST", f"/api/v1/runners/{runner.name}/drain")
    await stable.until_runners(1, "offline")
    waiting = sim.queue(stable.repo, ["build"], script="cat cache")
    assert "is drained" in (await stable.until_cause(waiting, "runner-down"))["detail"]
    await stable.call("POST", f"/api/v1/runners/{runner.name}/resume")
    await eventually(lambda: waiting.conclusion)
    assert (waiting.output.strip(), len(sim.runners.made)) == ("warm", 1)


async def test_a_trimmed_repo_gets_its_runner_back_even_right_after_a_restart(hurried):
    async with hurried.running(pools={"build": EAGER}) as sim:
        first = (await run_a_job(hurried)).runner
        await hurried.call("DELETE", f"/api/v1/runners/{first.name}")
        await hurried.until_clean()
    sim.webhooks.unsent = 1.0
    hosted = sim.queue(hurried.repo, ["ubuntu-latest"], duration=None)
    async with hurried.running():
        await eventually(lambda: hosted.id in hurried.services.demand.work.jobs)
        await hurried.services.settled()
        assert len(sim.runners.made) == 1
        assert (await run_a_job(hurried)).runner is not first


async def test_an_org_runner_outlasts_a_failed_launch_a_reinstall_and_its_registration(hurried):
    pool = EAGER | {"scope": "org", "cooldown": "30m"}
    async with hurried.running(pools={"build": pool}, poll=SLOW_POLL) as sim:
        fault = sim.faults.fail(403, path="registration-token", times=1)
        job = sim.queue(hurried.repo, ["build"], script="echo warm > cache")
        await eventually(lambda: fault.struck)
        await hurried.clock.until(lambda: sim.runners.made, within=120, step=3)
        await eventually(lambda: job.conclusion == "success")
        await hurried.until_runners(1, "idle")

        sim.uninstall(hurried.installation)
        again = sim.install("acme")
        scaler = hurried.services.scaler
        await eventually(lambda: [r.target.id for r in scaler.snapshot.runners] == [again.id])

        sim.runners.remove(job.runner)
        await hurried.clock.until(
            lambda: [r.state for r in scaler.snapshot.runners] == ["registration-gone"], 200, step=5
        )
        assert matches(hurried.root, "*/persistent/*/runner/_work/**/cache")
        await hurried.call("DELETE", f"/api/v1/runners/{job.runner.name}")
        await hurried.until_clean()


async def test_adopted_runners_are_shown_and_explain_waits_with_no_pool(hurried):
    sim = hurried.sim
    repos = [hurried.repo, *(sim.add_repo(f"acme/{name}") for name in ("api", "docs", "old"))]
    folders = [await hand_register(hurried, repo) for repo in repos]
    await asyncio.gather(listen(folders[0]), listen(folders[1]))
    sim.runners.remove(*repos[3].runners.values())
    before = {path: path.read_bytes() for path in folders[2].glob(".*")}
    sim.queue(repos[1], ["build"], duration=None)
    local = {"runner_dirs": ["fleet/*"], "trust_jobs": None}
    async with hurried.running(hosts={"local": local}, pools=None):
        expected = {"web": "idle", "api": "busy", "docs": "offline", "old": "registration-gone"}

        async def shown():
            states = {
                r["target"].removeprefix("acme/"): r["state"] for r in await hurried.runners()
            }
            return states == expected

        await eventually(shown)
        stuck = await hurried.until_cause(sim.queue(repos[2], ["BUILD"]), "runner-down")
        assert str(folders[2]) in stuck["next_step"]
        assert (await hurried.get("/api/v1/hosts"))["hosts"][0]["jobs"] == 1
        await hurried.clock.skip(1000, step=50)
        assert len(sim.runners.present) == 3
        assert before == {path: path.read_bytes() for path in folders[2].glob(".*")}


async def test_adopted_and_ephemeral_runners_share_one_limit_under_enforce(stable):
    sim = stable.sim
    repos = [sim.add_repo(f"acme/r{number}") for number in range(27)]
    folders = [await hand_register(stable, repo, ["mac"]) for repo in repos]
    local = {"runner_dirs": ["fleet/*"], "ceiling": 3, "max_runners": 40}
    await stable.start(hosts={"local": local}, admission={"mode": "enforce"})
    installed = await stable.cli("hooks", "install")
    assert installed.returncode == 0, installed.stderr
    await asyncio.gather(*map(listen, folders))
    await eventually(lambda: all(runner.online for runner in sim.runners.present))

    tally = stable.folder / "tally"
    script = f"echo 1 >> {tally}; sleep 0.3; echo -1 >> {tally}"
    jobs = [sim.queue(stable.repo, ["build"], script=script) for _ in range(3)]
    await eventually(tally.exists)
    jobs += [sim.queue(repo, ["mac"], script=script) for repo in repos]
    jobs += [sim.queue(stable.repo, ["build"], script=script) for _ in range(3)]
    await eventually(lambda: all(job.conclusion == "success" for job in jobs), 120)
    steps = [int(line) for line in tally.read_text().split()]
    assert len(steps) == 2 * 33
    assert max(sum(steps[:end]) for end in range(len(steps))) == 3
