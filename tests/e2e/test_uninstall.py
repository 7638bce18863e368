"""`stablehand uninstall`, with the daemon up or down, on every kind of host."""

import asyncio

import pytest

from app.uninstall import TRIES
from tests.backends.engines import ON_PODMAN, podman
from tests.e2e.test_persistent_fleets import EAGER, hand_register, listen, run_a_job
from tests.engines.test_daemon import docker_host
from tests.ssh.conftest import machine
from tests.ssh.test_daemon import only, running_job
from tests.ssh.test_moves import remains_on
from tests.support.stable import Stable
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

    (log := stable.folder / "uninstall.log").touch()
    uninstalling = asyncio.create_task(stable.cli("uninstall", "--yes", log=log))
    await eventually(lambda: "Waiting for 1 job to end." in log.read_text())
    await eventually(lambda: len(stable.listeners()) == 1)
    assert (job.conclusion, stable.process.returncode) == (None, 0)
    sim.runs.finish(job)
    done = await uninstalling
    assert (done.returncode, done.stderr, job.conclusion) == (0, "", "success"), done.stdout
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


async def test_a_runner_is_no_longer_called_anothers_once_its_host_answers(hurried, machine):
    async with hurried.running(hosts=only(machine), pools={"build": EAGER}):
        await run_a_job(hurried)
    machine.stop()
    async with hurried.running(hosts=None, pools=None):
        services = hurried.services

        def failures():
            rows = services.fleet.runners.values()
            return [failure for row in rows for failure in row.failures.values()]

        await hurried.clock.until(lambda: any(each.count >= TRIES for each in failures()), 60)
        assert [each.reason.code for each in failures()] == ["runs-elsewhere"]
        machine.start()
        await hurried.clock.until(lambda: all(h.is_listing for h in services.hosts.former), 120)
        await services.scaler.settled()
        assert failures() == []


async def test_force_ends_a_job(stable):
    await stable.start()
    job = await running_job(stable)
    done = await stable.cli("uninstall", "--yes", "--force")
    assert (done.returncode, job.conclusion) == (0, "failure"), done.stdout
    assert (stable.processes(), stable.root.exists()) == ([], False)


async def test_a_restored_copy_leaves_the_runners_of_the_first_daemon_alone(stable):
    await stable.start(pools={"build": EAGER})
    runner = (await run_a_job(stable)).runner
    await stable.cli("hosts", "drain", "--wait", "local")
    await stable.cli("backup", stable.folder / "backup.zip")
    copy = Stable(stable.folder / "copy", stable.sim)
    assert (await copy.cli("restore", stable.folder / "backup.zip")).returncode == 0
    refused = await copy.cli("uninstall", "--yes")
    assert (refused.returncode, stable.sim.runners.present) == (1, [runner])
    [home] = stable.root.glob("local-*")
    assert str(home) in refused.stderr

    await stable.stop()
    (home / "site").unlink()
    assert (await copy.cli("uninstall", "--yes")).returncode == 0
    assert (stable.sim.runners.present, home.exists()) == ([], False)


async def test_it_refuses_while_its_daemon_sees_a_twin(stable):
    await stable.start()
    await run_a_job(stable)
    [mark] = (home / "site" for home in stable.root.glob("local-*"))
    ours = mark.readlink()
    mark.unlink()
    mark.symlink_to("a-twins")
    await eventually(lambda: "twin" in stable.log and mark.readlink() == ours)
    refused = await stable.cli("uninstall", "--yes")
    assert (refused.returncode, stable.process.returncode) == (1, None)
    assert "twin" in refused.stderr


async def test_it_refuses_a_state_dir_that_is_served_with_another_config(stable):
    await stable.start()
    served, stable.config_path = stable.config_path, stable.folder / "other.toml"
    stable.config_path.write_text('state_dir = "state"')
    refused = await stable.cli("uninstall", "--yes")
    assert (refused.returncode, stable.process.returncode) == (1, None)
    assert f"--config {served}" in refused.stderr


async def test_it_does_not_claim_to_have_removed_what_it_never_found(stable):
    stable.configure()
    done = await stable.cli("uninstall", "--yes")
    assert done.stdout == f"Nothing is installed for the config file {stable.config_path}.\n"


async def test_the_users_own_scripts_in_the_hooks_folder_stay(stable):
    (own := stable.folder / "ci/hooks/notify.sh").parent.mkdir(parents=True)
    own.write_text("echo done")
    await stable.start(admission={"mode": "observe", "dir": "ci"})
    await eventually(own.with_name("job-started.sh").exists)
    assert (await stable.cli("uninstall", "--yes")).returncode == 0
    assert sorted((stable.folder / "ci").rglob("*")) == [own.parent, own]


async def test_without_the_app_it_says_how_to_stop_the_runners(stable):
    await stable.start(pools={"lint": POOLS["lint"]})
    await stable.until_runners(1, "idle")
    await stable.stop()
    stable.configure(github={"app_id": stable.app.id + 1})
    failed = await stable.cli("uninstall", "--yes")
    assert (failed.returncode, "--force" in failed.stdout, len(stable.listeners())) == (1, True, 1)
    forced = await stable.cli("uninstall", "--yes", "--force")
    assert "remove it in GitHub's settings" in forced.stdout
    assert (stable.processes(), stable.root.exists()) == ([], False)


@ON_PODMAN
@pytest.mark.parametrize("ending", ["uninstall", "rename"])
async def test_a_docker_hosts_volumes_go(stable, podman, ending):
    def volumes():
        label = f"label=stablehand.install={(stable.state_dir / 'install-id').read_text().strip()}"
        ours = podman.run("volume", "ls", "--quiet", "--filter", label).split()
        renamed = podman.run("volume", "ls", "--quiet", "--filter", "label=stablehand.host=renamed")
        return set(ours) - set(renamed.split())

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
