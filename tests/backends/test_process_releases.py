"""A release that cannot start must not cost a process host the one that works."""

from dataclasses import replace

from app.backends.process import trial
from app.model.host import RejectedRelease
from app.model.instance import Phase
from tests.backends.processes import PERSISTENT, PUPPET, archive_of, reaches
from tests.backends.test_process_packages import versions
from tests.engines.watching import reported
from tests.ssh.machines import Machine

CRASH = "#!/bin/sh\necho 'GLIBC_2.99 not found' >&2; exit 127\n"
REJECTED = RejectedRelease("2.337.0", "GLIBC_2.99 not found", "2.336.0")


def broken(rig, version="2.337.0"):
    return rig.publish(version, archive_of(PUPPET | {"bin/Runner.Listener": CRASH}))


async def version_run_by(rig, backend, name):
    await backend.start(rig.spec(name))
    return await rig.ask(name, "cat version")


async def test_a_broken_release_is_rejected_across_a_restart_until_it_is_mended(any_rig):
    rig, release = any_rig, broken(any_rig)
    for name in "ab":
        async with rig.backend() as backend:
            if name == "a":
                await backend.prepare(rig.release)
            await backend.prepare(release)
            report = await backend.report()
            assert (report.blocked, report.preparing, report.rejected) == (None, None, REJECTED)
            assert await version_run_by(rig, backend, name) == "2.336.0"
            await backend.stop(name)
    assert len(rig.requests) == 2
    async with rig.backend() as backend:
        await backend.prepare(rig.publish("2.337.0"))
        assert (await backend.report()).rejected is None
        assert await version_run_by(rig, backend, "c") == "2.337.0"
    assert versions(rig) == ["2.337.0"]


async def test_a_withdrawn_release_is_no_longer_a_problem_and_goes(process):
    async with process.prepared() as backend:
        await backend.prepare(broken(process))
        await backend.prepare(process.release)
        assert (await backend.report()).rejected is None
    assert versions(process) == ["2.336.0"]


async def test_a_broken_first_release_is_named_and_replaced_by_its_mended_self(process):
    async with process.backend() as backend:
        await backend.prepare(broken(process))
        assert (await backend.report()).blocked.startswith("runner 2.337.0 cannot start")
        await backend.prepare(process.publish("2.337.0"))
        assert (await backend.report()).blocked is None
        assert await version_run_by(process, backend, "a") == "2.337.0"


async def test_a_broken_machine_is_not_blamed_on_the_release(process, monkeypatch):
    monkeypatch.setattr(trial, "RETRY_INTERVAL", 0)
    async with process.prepared() as backend:
        process.configure(env={"VERSION": "echo no libssl; exit 127"})
        await backend.prepare(process.publish("2.337.0"))
        report = await backend.report()
        assert "on this machine: no libssl" in report.blocked
        assert report.rejected is None
        process.configure(env={})
        assert (await backend.report()).rejected is None
        assert await version_run_by(process, backend, "a") == "2.337.0"


async def test_a_release_that_hangs_is_rejected(process, monkeypatch):
    async with process.prepared() as backend:
        monkeypatch.setattr(trial, "TIMEOUT", 0.3)
        hanging = archive_of(PUPPET | {"bin/Runner.Listener": "#!/bin/sh\nexec sleep 2\n"})
        await backend.prepare(process.publish("2.337.0", hanging))
        assert "did not answer" in (await backend.report()).rejected.cause


async def test_a_persistent_runner_that_updated_itself_to_a_broken_release_goes_back(any_rig):
    rig = any_rig
    update = "touch mine update.finished; mv bin bin.old; mkdir bin.new; ln -s $PWD/bin.new bin"
    crash = "printf '#!/bin/sh\\nexit 127\\n' >bin/Runner.Listener; chmod +x bin/Runner.Listener"
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a", **PERSISTENT))
        await rig.ask("a", f"{update}; {crash}")
        await rig.exit("a", 3)
        for code in (3, 127):
            assert (await reaches(backend, "a", Phase.EXITED)).exit_code == code
            await backend.start(rig.spec("a", jit_config=None))
        assert await rig.ask("a", "echo bin* mine") == "bin mine"


async def test_a_pinned_persistent_runner_follows_the_pin_and_not_github(process):
    process.configure(runner_version="2.336.0")
    async with process.prepared() as backend:
        await backend.start(spec := process.spec("a", **PERSISTENT))
        assert "--disableupdate" in await process.ask("a", "cat .runner")
        process.configure(runner_version="2.337.0")
        await backend.prepare(process.publish("2.337.0", archive_of(PUPPET | {"bin/new": "yes"})))
        await backend.halt("a")
        await backend.start(replace(spec, registration=None))
        assert await process.ask("a", "cat bin/new") == "yes"


async def test_a_release_is_rejected_and_then_taken_over_ssh(process, tmp_path):
    with Machine(tmp_path / "mini", state=process.state) as machine:
        process.configure(**machine.way_in)
        async with process.prepared() as backend:
            await backend.prepare(broken(process))
            await reported(backend, lambda report: report.rejected == REJECTED)
            assert await version_run_by(process, backend, "a") == "2.336.0"
            await backend.prepare(process.publish("2.338.0"))
            await reported(backend, lambda report: not report.rejected)
            assert await version_run_by(process, backend, "b") == "2.338.0"
