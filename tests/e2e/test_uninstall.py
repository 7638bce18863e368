"""`stablehand uninstall`, with the daemon up or down, on every kind of host."""

import asyncio

import pytest

from tests.backends.engines import ON_PODMAN, podman
from tests.e2e.test_persistent_fleets import EAGER, hand_register, listen, run_a_job
from tests.engines.test_daemon import docker_host
from tests.ssh.conftest import machine
from tests.ssh.test_daemon import only, running_job
from tests.ssh.test_moves import remains_on
from tests.support.waiting import eventually

__all__ = ["machine", "podman"]

POOLS = {
    "build": EAGER,
    "lint": {"labels": ["lint"], "min": 1, "repos": ["acme/web"]},
}


async def test_it_waits_for_a_job_and_leaves_nothing_of_ours(stable):
    sim, stable.send_webhooks = stable.sim, False
    folder = await hand_register(stable, sim.add_repo("acme/old"), ["mac"])
    local = {"runner_dirs": ["fleet/*"], "ceiling": 4, "total_cpus": 8}
    await stable.start(pools=POOLS, hosts={"local": local}, admission={"mode": "enforce"})
    before = {path: path.read_bytes() for path in folder.glob(".*")}
    await stable.cli("hooks", "install")
    job = await running_job(stable)
    await eventually(lambda: len(stable.listeners()) == 2)

    refused = await stable.cli("uninstall")
    assert all(str(path) in refused.stdout for path in (stable.root, folder))
    assert (refused.returncode, stable.process.returncode, len(stable.listeners())) == (1, None, 2)

    uninstalling = asyncio.create_task(stable.cli("uninstall", "--yes"))
    await eventually(lambda: len(stable.listeners()) == 1)
    assert (job.conclusion, stable.process.returncode) == (None, 0)
    sim.runs.finish(job)
    done = await uninstalling
    assert (done.returncode, done.stderr, job.conclusion) == (0, "", "success"), done.stdout
    assert "Waiting for 1 job to end." in done.stdout
    assert [runner.name for runner in sim.runners.present] == ["mac-mini"]
    assert (stable.processes(), stable.root.exists()) == ([], False)
    assert {path: path.read_bytes() for path in folder.glob(".*")} == before


async def test_a_hand_registered_runner_serves_on_without_a_restart(stable):
    folder = await hand_register(stable, stable.repo)
    local = {"runner_dirs": ["fleet/*"]}
    stable.configure(pools=None, hosts={"local": local}, admission={"mode": "enforce"})
    await stable.cli("hooks", "install")
    await listen(folder)
    await run_a_job(stable)
    assert "restart this runner" in (await stable.cli("uninstall", "--yes")).stdout
    assert not (stable.root / "admission").exists()
    await run_a_job(stable)


async def test_another_machine_is_left_clean_once_it_answers(stable, machine):
    await stable.start(hosts=only(machine), pools={"build": EAGER})
    await run_a_job(stable)
    await stable.stop()
    machine.stop()
    failed = await stable.cli("uninstall", "--yes")
    assert (failed.returncode, f"Host mini: {machine.ssh} cannot" in failed.stdout) == (1, True)
    machine.start()
    done = await stable.cli("uninstall", "--yes")
    assert done.returncode == 0, done.stdout
    assert (remains_on(machine), stable.sim.runners.present, stable.listeners()) == ([], [], [])


async def test_force_ends_a_job(stable):
    await stable.start()
    job = await running_job(stable)
    done = await stable.cli("uninstall", "--yes", "--force")
    assert (done.returncode, job.conclusion) == (0, "failure"), done.stdout
    assert (stable.processes(), stable.root.exists()) == ([], False)


@ON_PODMAN
@pytest.mark.parametrize("ending", ["uninstall", "rename"])
async def test_a_docker_hosts_volumes_go(stable, podman, ending):
    def volumes():
        label = f"label=stablehand.install={(stable.state_dir / 'install-id').read_text().strip()}"
        return podman.run("volume", "ls", "--quiet", "--filter", label).split()

    engine = docker_host(stable, podman, caches=["~/.npm"])
    await stable.start(hosts={"local": None, "engine": engine})
    await run_a_job(stable)
    await stable.until_runners(0)
    assert volumes()
    if ending == "rename":
        stable.configure(hosts={"engine": None, "renamed": engine})
    else:
        assert (await stable.cli("uninstall", "--yes")).returncode == 0
    await eventually(lambda: not volumes())
    has_image = "actions-runner" in podman.run("images")
    assert has_image == (ending == "rename")
