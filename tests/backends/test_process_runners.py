import asyncio
import json
import subprocess

import psutil
import pytest

from app.backends.process import runner, transcript
from app.model.instance import Phase
from app.scaler.hosts.backend import BackendError
from tests.backends.processes import STAMP, instance, reaches
from tests.support.folders import matches
from tests.support.waiting import eventually


async def test_the_environment_is_allow_listed_and_the_guard_cannot_be_overridden(
    process, monkeypatch
):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ours")
    monkeypatch.setenv("https_proxy", "http://me:password@127.0.0.1:1")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    odd = 'it\'s $(id) `id` "x" \\ é\nsecond line'
    env = {"ODD": odd, "PATH": "/bin:/usr/bin", "ACTIONS_RUNNER_HOOK_JOB_STARTED": "/mine.sh"}
    async with process.prepared() as backend:
        await backend.start(process.spec("a", env))
        await process.ask("a", "true")
    seen = process.processes("a")[0].environ()
    assert not {"AWS_SECRET_ACCESS_KEY", "https_proxy", "RUNNER_TOOL_CACHE"} & set(seen)
    assert (seen["TZ"], seen["ODD"], seen["PATH"]) == ("Asia/Tokyo", odd, "/bin:/usr/bin")
    assert seen["ACTIONS_RUNNER_HOOK_JOB_STARTED"] == str(process.home / "hooks/guard.sh")
    assert seen["STABLEHAND_NEXT_JOB_STARTED"] == "/mine.sh"
    assert seen["ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE"] == "1"
    assert seen["ACTIONS_RUNNER_INPUT_JITCONFIG"] == "jit-secret-of-a"


async def test_what_one_job_does_to_its_copy_or_the_guard_does_not_reach_the_next(process):
    files = 'externals/node/bin/node version "$ACTIONS_RUNNER_HOOK_JOB_STARTED"'
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        assert await process.ask("a", f"echo spoiled | tee {files}") == "spoiled"
        await backend.start(process.spec("b"))
        assert "spoiled" not in await process.ask("b", f"cat {files}")


async def test_a_start_uses_the_copy_that_was_staged_and_stages_the_next(process):
    async with process.prepared() as backend:
        (staged,) = matches(process.home, "scratch/*/runner")
        inode = staged.stat().st_ino
        await backend.start(process.spec("a"))
        assert (process.home / "slots/1/runner").stat().st_ino == inode
        await eventually(lambda: matches(process.home, "scratch/*/runner/version"))


async def test_runners_started_at_once_get_a_slot_each_and_a_repo_always_gets_its_own(process):
    async def folder_of(name, key):
        await backend.start(process.spec(name, workspace_key=key))
        return await process.ask(name, "pwd")

    keys = {"a": "web", "b": "web", "c": "api", "d": None, "e": None}
    async with process.prepared() as backend:
        folders = await asyncio.gather(*(folder_of(*each) for each in keys.items()))
        assert len(set(folders)) == 5
        await asyncio.gather(*map(backend.stop, keys))
    async with process.prepared() as backend:
        assert await folder_of("other", "docs") not in folders
        assert await folder_of("again", "api") == folders[2]


async def test_a_worker_counts_as_work_at_the_very_next_look(process):
    async with process.prepared() as backend:
        for name in "ab":
            await backend.start(process.spec(name))
            await process.listen(name)
            await reaches(backend, name, Phase.LISTENING)
        await process.start_worker("a")
        phases = [one.phase for one in await backend.instances()]
    assert phases == [Phase.WORKING, Phase.LISTENING]


async def test_the_exit_code_is_known_even_if_no_daemon_saw_the_exit(process):
    async with process.daemon() as daemon:
        await daemon.prepare(process.release)
        await daemon.start(process.spec("a"))
    await process.take_job("a")
    await process.ask("a", "true")
    await process.exit("a", 5, "A session for this runner already exists.")
    async with process.backend() as backend:
        ended = await reaches(backend, "a", Phase.EXITED)
    assert (ended.exit_code, ended.took_job) == (5, True)


async def test_a_listener_whose_shell_was_killed_is_still_running(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.take_job("a")
        shell = psutil.Process(int(await process.ask("a", "echo $PPID")))
        shell.kill()
        await eventually(lambda: not shell.is_running())
        assert (await instance(backend, "a")).phase is Phase.WORKING
        await backend.stop("a")
        assert not await process.traces("a")


async def test_a_stranger_that_got_a_runners_pid_is_left_alone(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.ask("a", "true")
        process.tell("a", "kill -9 $PPID $$")
        await reaches(backend, "a", Phase.EXITED)
    record = process.state / "runners/local/a/record.json"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": stranger.pid}))
        async with process.backend() as backend:
            ended = await instance(backend, "a")
            await backend.stop("a")
        assert stranger.poll() is None
    assert (ended.phase, ended.exit_code) == (Phase.EXITED, None)


async def test_a_record_lost_to_a_power_cut_leaves_no_folder(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.exit("a", 1)
        await reaches(backend, "a", Phase.EXITED)
    (process.state / "runners/local/a/record.json").write_text("")
    async with process.backend() as backend:
        assert (await instance(backend, "a")).phase is Phase.EXITED
        await backend.stop("a")
        await backend.report()
        await eventually(lambda: not process.folders())


async def test_a_listener_that_will_not_leave_is_killed(process, monkeypatch):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.ask("a", "trap '' INT")
        monkeypatch.setattr(runner, "GRACE", 0.1)
        await backend.stop("a")
        assert not await process.traces("a")


async def test_a_flood_of_output_is_cut_and_the_job_is_not_forgotten(process):
    output = process.state / "runners/local/a/output"
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        process.tell("a", f"echo {STAMP} Running job: x; yes | head -c 3000000; printf '\\377\\n'")
        await process.ask("a", "true")
        await backend.instances()
        assert output.stat().st_size <= transcript.MAX_SIZE
    async with process.backend() as backend:
        assert (await instance(backend, "a")).phase is Phase.WORKING
        await process.exit("a", 1, "Last words")
        assert (await reaches(backend, "a", Phase.EXITED)).output.endswith("Last words")


async def test_runners_under_an_earlier_root_are_still_removed(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        process.configure(root=process.folder / "elsewhere")
        assert (await backend.report()).preparing
        await backend.stop("a")
    assert not await process.traces("a")


async def test_an_unusable_root_or_name_is_a_sentence(process):
    async with process.prepared() as backend:
        with pytest.raises(BackendError, match="cannot name"):
            await backend.start(process.spec("..x"))
        (process.folder / "file").touch()
        process.configure(root=process.folder / "file")
        with pytest.raises(BackendError, match=f"{process.folder}/file: File exists"):
            await backend.report()


async def test_a_purge_spares_folders_that_the_successors_name_leads_to(process):
    """A link stands in for a file system that ignores letter case."""
    async with process.prepared() as backend:
        (process.state / "runners/Local").symlink_to("local")
        assert (await backend.site()).hosts == ("local",)
        await backend.purge("Local")
        await backend.start(process.spec("a"))
