"""Whatever fails under a launch or a removal, nothing strays and no busy runner is stopped."""

import contextlib
import errno
import itertools
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from app.backends.machine import processes
from app.backends.process import runner
from app.model.instance import Ending, Phase
from app.scaler.hosts.backend import BackendError
from tests.backends.processes import PERSISTENT, finish, instance, mounted, reaches
from tests.support.waiting import eventually


async def start_bystander(rig):
    rig.configure(home="repo", min_free_disk=0)
    async with rig.prepared() as backend:
        await backend.start(rig.spec("bystander"))
        await rig.take_job("bystander")
        await rig.ask("bystander", "true")
    return rig.folders()


async def assert_only_the_spare_copy_is_left(rig):
    async with rig.prepared() as backend:
        await eventually(lambda: len(list(rig.home.glob("scratch/*"))) == 1)
        assert (await instance(backend, "bystander")).phase is Phase.WORKING
        await backend.stop("bystander")
        await eventually(lambda: not rig.folders())
    assert not rig.processes()


async def test_a_kill_at_any_step_of_a_start_or_a_stop_loses_nothing(process):
    bystanders = await start_bystander(process)
    for step in itertools.count(1):
        name, survived = f"step-{step}", False
        async with process.daemon() as daemon:
            await daemon.prepare(process.release)
            try:
                await daemon.strike_at(step)
                await daemon.start(process.spec(name, cache_key="web"))
                await daemon.stop(name)
                survived = True
            except (EOFError, ConnectionError):
                assert daemon.was_killed
        async with process.backend() as backend:
            assert await instance(backend, name) or not process.processes(name)
            await backend.stop(name)
        assert not await process.traces(name)
        assert process.folders() == bystanders
        if survived:
            break
    assert step > 20
    await assert_only_the_spare_copy_is_left(process)


@pytest.mark.slow
@pytest.mark.parametrize("error", ["ENOSPC", "EACCES", "EIO"])
async def test_each_file_operation_of_a_start_and_a_stop_may_fail(process, error):
    await start_bystander(process)
    async with process.daemon() as daemon:
        await daemon.prepare(process.release)
        for step in itertools.count(1):
            name = f"step-{step}"
            await daemon.strike_at(step, getattr(errno, error))
            with contextlib.suppress(BackendError):
                await daemon.start(process.spec(name, cache_key="web", files={"repos": "1"}))
                await process.ask(name, "true")
                await daemon.stop(name)
            struck = await daemon.strike_at(0)
            await daemon.stop(name)
            assert [(one.name, one.phase) for one in await daemon.instances()] == [
                ("bystander", Phase.WORKING)
            ]
            assert len(list(process.home.glob("slots/*"))) == 1
            if not struck:
                break
    assert step > 40
    await assert_only_the_spare_copy_is_left(process)


@pytest.mark.parametrize("place", ["$PWD", "$HOME", "$TMPDIR"])
async def test_no_removal_crosses_a_bind_mount(any_rig, place):
    async def notices():
        return (await backend.report()).problems

    async def all_is_gone():
        return not await notices() and not any_rig.folders() and not left.parent.exists()

    rig, share = any_rig, any_rig.folder / "share"
    (share / "locked").mkdir(parents=True)
    (share / "thesis").touch()
    share.chmod(0o777)
    (share / "locked").chmod(0o500)
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a", cache_key="web"))
        point = await rig.ask("a", f'mkdir "{place}/my share" && echo "{place}/my share"')
        with mounted(rig, "--bind", share, point):
            await finish(rig, backend, "a")
            assert not await backend.instances()
            assert not list(rig.home.glob("slots/*"))
            (notice,) = await notices()
            left = Path(notice.next_step.split("'")[1])
            assert (left / "thesis").exists()
        await eventually(all_is_gone)
    assert (share / "thesis").exists()
    assert (share / "locked").stat().st_mode & 0o777 == 0o500


async def test_on_a_full_disk_a_new_daemon_frees_its_caches_and_carries_on(process):
    async def has_room():
        with contextlib.suppress(BackendError):
            return (await backend.report()).reading.free_disk > 10**6

    process.configure(min_free_disk="1MB", home="repo")
    with mounted(process, "-t", "tmpfs", "-o", "size=6m,mode=755", "tmpfs", process.root.parent):
        async with process.prepared() as backend:
            await backend.start(process.spec("a", cache_key="web"))
            await process.take_job("a")
            await process.ask("a", "head -c 2000000 /dev/zero >$HOME/cache")
            await finish(process, backend, "a")
        (process.home / "hooks/guard.sh").unlink()  # as after an upgrade
        with contextlib.suppress(OSError):
            (process.root / "filler").write_bytes(bytes(7 * 10**6))
        async with process.backend() as backend:
            with pytest.raises(BackendError, match="No space left on device"):
                await backend.report()
            await eventually(has_room)
            await backend.start(process.spec("b"))
            await process.listen("b")
            await reaches(backend, "b", Phase.LISTENING)
            process.tell("b", "cat /dev/zero >big 2>/dev/null; exit 134")
            assert (await reaches(backend, "b", Phase.EXITED)).ending is Ending.DISK_FULL
            await backend.stop("b")
        assert not await process.traces("b")


async def test_a_full_disk_blocks_launches_and_hides_no_reading(process):
    with mounted(process, "-t", "tmpfs", "-o", "size=1m,mode=755", "tmpfs", process.root.parent):
        async with process.prepared():
            pass
        with contextlib.suppress(OSError):
            (process.root / "filler").write_bytes(bytes(2 * 10**6))
        async with process.backend() as backend:
            report = await backend.report()
    assert report.reading.free_disk == 0
    assert report.blocked == "the runner package cannot be copied: No space left on device"


async def test_runners_are_still_known_after_root_moves_behind_a_link(process, monkeypatch):
    monkeypatch.setattr(runner, "WORKER_DELAY", 0)
    async with process.prepared() as backend:
        await backend.start(process.spec("busy", **PERSISTENT))
        await backend.start(process.spec("one-job", cache_key="web"))
        await process.listen("busy")
        worker = await process.start_worker("busy")
        home = await process.ask("one-job", "touch $HOME/mine; echo $HOME")
    moved = shutil.move(process.root, process.folder / "moved")
    process.root.symlink_to(moved)
    async with process.prepared() as backend:
        assert (await instance(backend, "busy")).phase is Phase.WORKING
        await backend.start(process.spec("next", cache_key="web"))
        assert await process.ask("next", f"ls $HOME {home}/mine | grep -c mine") == "1"
        worker.kill()
        await reaches(backend, "busy", Phase.LISTENING)
        await backend.halt("busy")
        assert (await instance(backend, "busy")).output.endswith("Exiting...")  # not killed


@pytest.mark.parametrize("part", ["slots", "packages"])
async def test_a_part_of_root_may_move_behind_a_link_too(root_daemon, part):
    rig = root_daemon
    async with rig.prepared() as backend:
        await backend.start(rig.spec("busy", cache_key="web"))
        await rig.take_job("busy")
        await rig.ask("busy", "touch mine $HOME/mine")
    (rig.home / part).symlink_to((rig.home / part).rename(rig.root / "moved"))
    (stray := rig.home / "tools/old").mkdir(parents=True)  # the last that a sweep removes
    async with rig.prepared() as backend:
        await backend.prepare(rig.publish("2.337.0"))
        await eventually(lambda: not stray.exists())
        await backend.start(rig.spec("next", cache_key="web"))
        assert await rig.ask("next", "ls $HOME") == ""
        assert (
            await rig.ask("busy", "cat mine $HOME/mine externals/node/bin/node.real") == "#!/bin/sh"
        )


async def test_a_link_in_place_of_a_slot_is_not_followed(process):
    (kept := process.folder / "kept").mkdir()
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.ask("a", f'slot=${{PWD%/*}}; mv "$slot" "$slot-aside"; ln -s {kept} "$slot"')
        await finish(process, backend, "a")
    assert kept.exists()


async def test_a_runner_whose_processes_cannot_be_seen_counts_as_working(process, monkeypatch):
    async with process.prepared() as backend:
        await backend.start(process.spec("a", **PERSISTENT))
        await process.listen("a")
        await reaches(backend, "a", Phase.LISTENING)
        monkeypatch.setattr(processes, "runner_program", lambda _: None)
        monkeypatch.setattr(runner, "WORKER_DELAY", 0)
        await reaches(backend, "a", Phase.WORKING)


@pytest.mark.parametrize("end", ["stop", "halt"])
async def test_a_job_that_came_after_the_last_look_is_not_ended(process, end):
    async with process.prepared() as backend:
        await backend.start(process.spec("a", **PERSISTENT))
        await process.listen("a")
        await reaches(backend, "a", Phase.LISTENING)
        worker = await process.start_worker("a")
        with pytest.raises(BackendError, match="just taken a job"):
            await getattr(backend, end)("a")
        assert worker.status() != psutil.STATUS_ZOMBIE
        assert (await instance(backend, "a")).phase is Phase.WORKING
        await getattr(backend, end)("a")  # now on purpose


async def test_a_process_that_shed_its_mark_ends_with_its_session(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        shed = "ulimit -S -w unlimited 2>/dev/null; unset STABLEHAND_MARK"
        await process.ask("a", f"({shed}; exec sleep 600) &  true")
        await eventually(lambda: any(one.name() == "sleep" for one in process.processes("a")))
        await finish(process, backend, "a")
        await eventually(lambda: not process.processes("a"))


async def test_what_a_one_job_runner_left_ends_with_it_even_while_no_daemon_runs(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.ask("a", "(setsid sleep 600 &)")
    await process.exit("a", 1)
    await eventually(lambda: not process.processes("a"))


async def test_the_session_number_of_a_runner_that_has_ended_is_not_trusted(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        # To the daemon, this looks like a stranger's session that was given the number later.
        shed = "ulimit -S -w unlimited 2>/dev/null; unset STABLEHAND_MARK"
        stranger = psutil.Process(
            int(await process.ask("a", f"({shed}; exec sleep 600) & echo $!"))
        )
        await eventually(lambda: stranger.name() == "sleep")
        process.tell("a", "kill -9 $PPID $$")
        await reaches(backend, "a", Phase.EXITED)
        await backend.stop("a")
    assert stranger.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("name", ["SIGINT", "SIGQUIT", "SIGHUP", "SIGTERM"])
async def test_a_signal_that_the_daemon_ignores_still_reaches_jobs(process, request, name):
    number = signal.Signals[name]
    before = signal.signal(number, signal.SIG_IGN)  # as under `nohup`, or `&` in a script
    request.addfinalizer(lambda: signal.signal(number, before))
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        signal.raise_signal(number)
        said = await process.ask("a", f"ulimit -c 0; sh -c 'kill -{number:d} $$'; echo $?")
    assert said.endswith(str(128 + number))


def test_on_macos_a_process_that_dies_while_it_is_read_is_skipped(monkeypatch):
    def dying(*_):
        raise SystemError

    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil.Process, "cmdline", dying)
    assert processes.runner_processes() == []
