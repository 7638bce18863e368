"""Nothing of ours is left behind when a host is renamed, removed or moved."""

import shutil

import pytest

from app.daemon import running
from app.settings.live import LiveSettings
from tests.e2e.test_persistent_fleets import run_a_job
from tests.e2e.test_reconciler import ONE, start_a_job
from tests.support.folders import matches
from tests.support.waiting import eventually

WARM = {"build": {"min": 2, "repos": ["acme/web"]}}


def renamed(hurried):
    return {"local": None, "mini": hurried.config["hosts"]["local"]}


def traces_of(hurried, host):
    return [*hurried.root.glob(f"{host}-*"), *hurried.state_dir.glob(f"runners/{host}")]


async def problems(stable, about=""):
    found = (await stable.get("/api/v1/problems"))["problems"]
    return [problem for problem in found if about in problem["key"]]


@pytest.mark.parametrize("is_remembered", [True, False], ids=["remembered", "by an older release"])
async def test_a_host_that_was_renamed_meanwhile_is_wound_down(hurried, is_remembered):
    async with hurried.running(pools=WARM, hosts={"local": {"ceiling": 4, "total_cpus": 8}}) as sim:
        job = await start_a_job(hurried)
        await hurried.until_runners(1, "idle")
    if not is_remembered:
        (hurried.state_dir / "hosts.json").unlink(missing_ok=True)
    async with hurried.running(hosts=renamed(hurried)):
        await run_a_job(hurried)
        assert (job.conclusion, len(traces_of(hurried, "local"))) == (None, 2)
        sim.runs.finish(job)
        await hurried.clock.until(lambda: not traces_of(hurried, "local"), within=60)
        assert (job.conclusion, job.aborted) == ("success", None)
        assert [each for each in hurried.listeners() if "/local-" in each.cwd()] == []
        assert await problems(hurried, "host") == []


async def test_a_host_that_is_removed_leaves_no_folder(hurried):
    async with hurried.running():
        await run_a_job(hurried)
        hurried.configure(hosts=None, pools=None)
        await hurried.clock.until(lambda: not hurried.root.exists(), within=60)
        await hurried.until_clean()
        await eventually(lambda: not hurried.services.hosts.former)
    assert "local" not in (hurried.state_dir / "hosts.json").read_text()


async def test_a_persistent_runner_on_a_former_host_is_a_problem_until_it_is_removed(hurried):
    async with hurried.running(pools=ONE):
        runner = (await run_a_job(hurried, "echo warm > cache")).runner
    async with hurried.running(hosts=renamed(hurried)) as sim:
        await hurried.clock.until(lambda: not hurried.listeners(), within=60)
        [problem] = await eventually(lambda: problems(hurried, "former"))
        assert f"stablehand runners remove {runner.name}" in problem["next_step"]
        assert matches(hurried.root, "*/persistent/*/runner/_work/**/cache")
        await hurried.call("DELETE", f"/api/v1/runners/{runner.name}")
        await hurried.clock.until(lambda: not traces_of(hurried, "local"), within=60)
        assert (sim.runners.present, await problems(hurried, "former")) == ([], [])


async def test_a_former_host_that_cannot_be_reached_is_a_problem_until_it_is_forgotten(hurried):
    async with hurried.running():
        await run_a_job(hurried)
    remembered = hurried.state_dir / "hosts.json"
    gone = f'{{"backend": "docker", "url": "unix://{hurried.folder}/gone.sock"}}'
    remembered.write_text(f'[{{"name": "old", "site": "1", "host": {gone}}}]')
    async with hurried.running():
        [problem] = await eventually(lambda: problems(hurried, "former"))
        assert "gone.sock is unreachable" in problem["summary"]
        assert "stablehand hosts forget old" in problem["next_step"]
        assert "in the settings" in (await hurried.cli("hosts", "forget", "local")).stderr
        assert (await hurried.cli("hosts", "forget", "old")).returncode == 0
        assert await problems(hurried, "former") == []
    assert "gone.sock" not in remembered.read_text()


async def test_an_earlier_root_goes_once_its_last_runner_has(hurried):
    async with hurried.running() as sim:
        job = await start_a_job(hurried)
    async with hurried.running(hosts={"local": {"root": "elsewhere"}}):
        await run_a_job(hurried)
        assert hurried.root.exists()
        sim.runs.finish(job)
        await hurried.clock.until(lambda: not hurried.root.exists(), within=60)
    assert (job.conclusion, job.aborted) == ("success", None)


@pytest.mark.parametrize("name", ["local", "mini"])
async def test_a_root_inside_the_earlier_folder_outlives_that_folder(hurried, name):
    async with hurried.running():
        await run_a_job(hurried)
        await hurried.until_runners(0)
    [earlier] = hurried.root.glob("local-*")
    (note := earlier / "inner/note").parent.mkdir()
    note.touch()
    host = hurried.config["hosts"]["local"] | {"root": str(note.parent)}
    async with hurried.running(hosts={"local": None} | {name: host}):
        await hurried.clock.until(lambda: not (earlier / "packages").exists(), within=60)
        await eventually(lambda: not (earlier / "site").is_symlink())
        assert (note.exists(), list(earlier.iterdir())) == (True, [note.parent])
        await run_a_job(hurried)


async def test_a_persistent_runner_moves_with_its_root(hurried):
    async with hurried.running(pools=ONE) as sim:
        await run_a_job(hurried, "echo warm > cache")
        await hurried.until_runners(1, "idle")
    [displaced] = hurried.listeners()
    shutil.move(hurried.root, hurried.folder / "elsewhere")
    async with hurried.running(hosts={"local": {"root": "elsewhere"}}):
        await hurried.clock.until(lambda: hurried.listeners() not in ([], [displaced]), within=60)
        assert (await run_a_job(hurried, "cat cache")).output.strip() == "warm"
    assert (len(sim.runners.made), hurried.root.exists()) == (1, False)


async def test_the_hooks_folder_in_an_earlier_root_is_pointed_out(hurried):
    async with hurried.running(admission={"mode": "observe"}):
        await run_a_job(hurried)
    async with hurried.running(hosts={"local": {"root": "elsewhere"}}):
        [problem] = await eventually(lambda: problems(hurried, "earlier-hooks"))
        assert str(hurried.root / "admission") in problem["summary"]
        shutil.rmtree(hurried.root / "admission")

        async def has_cleared():
            return not await problems(hurried, "earlier-hooks")

        await eventually(has_cleared)


async def test_a_daemon_that_starts_without_its_config_removes_nothing(hurried):
    async with hurried.running():
        await run_a_job(hurried)
    hurried.config_path.unlink()
    place = {"STABLEHAND_STATE_DIR": str(hurried.state_dir), "STABLEHAND_LISTEN": "127.0.0.1:0"}
    async with running(LiveSettings(hurried.config_path, place), hurried.clock):
        await hurried.clock.skip(20)
    assert len(traces_of(hurried, "local")) == 2
