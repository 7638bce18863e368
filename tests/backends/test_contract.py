"""What the scaler relies on, whichever backend a host has."""

import asyncio
import contextlib
import secrets

import pytest

from app.model.instance import Ending, Phase, RunnerLogs
from app.scaler.hosts.backend import BackendError
from tests.backends.engines import ON_DOCKER, ON_KUBERNETES, ON_PODMAN
from tests.backends.processes import instance, reaches
from tests.support.waiting import eventually

ENGINES = [
    pytest.param("on_docker", marks=ON_DOCKER),
    pytest.param("on_podman", marks=ON_PODMAN),
    pytest.param("kubernetes", marks=ON_KUBERNETES),
    "on_tart",
    pytest.param("on_qemu", marks=pytest.mark.slow),
]


@pytest.fixture(params=["process", "root_daemon", *ENGINES])
def rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    return f"contract-{secrets.token_hex(4)}"


@contextlib.asynccontextmanager
async def ready(rig, **options):
    async def prepared():
        return (await backend.report()).preparing is None

    async with rig.backend(**options) as backend:
        await backend.prepare(rig.release)
        await eventually(prepared)
        yield backend


async def is_gone(rig, backend, name):
    return not await instance(backend, name) and not await rig.traces(name)


async def test_a_runner_is_followed_from_its_start_until_nothing_is_left(rig, name):
    changed = asyncio.Event()

    async def announced(step, phase):
        changed.clear()
        await step
        await eventually(changed.is_set)
        return await reaches(backend, name, phase)

    async with ready(rig, changed=changed.set) as backend:
        await backend.start(rig.spec(name))
        assert not (await reaches(backend, name, Phase.STARTING)).took_job
        assert not (await announced(rig.listen(name), Phase.LISTENING)).took_job
        assert (await announced(rig.take_job(name), Phase.WORKING)).took_job
        ended = await announced(rig.exit(name, 0, "All done"), Phase.EXITED)
        assert (ended.exit_code, ended.took_job) == (0, True)
        assert await rig.traces(name)
        await backend.stop(name)
        await eventually(lambda: is_gone(rig, backend, name))


async def test_a_failed_runner_keeps_its_own_exit_code_and_last_words(rig, name):
    async with ready(rig) as backend:
        await backend.start(rig.spec(name))
        await rig.exit(name, 7, "This version is deprecated")
        ended = await reaches(backend, name, Phase.EXITED)
        await backend.stop(name)
    assert (ended.exit_code, ended.took_job) == (7, False)
    assert "This version is deprecated" in ended.output


@pytest.mark.parametrize("rig", ENGINES, indirect=True)
async def test_a_crash_is_known_by_its_first_line_and_its_log_can_be_read(rig, name):
    cause = "Unhandled exception. System.IO.IOException: No space left on device"
    frames = (f"   at GitHub.Runner.Listener.Step{depth}()" for depth in range(60))
    async with ready(rig) as backend:
        await backend.start(rig.spec(name))
        await rig.exit(name, 134, "\n".join([cause, *frames]))
        ended = await reaches(backend, name, Phase.EXITED)
        logs = await backend.logs(name)
        await backend.stop(name)
        assert await backend.logs("never-started") == RunnerLogs()
    assert (ended.problem, ended.ending) == (cause, Ending.DISK_FULL)
    assert logs.exit_code == 134
    assert "Step59" in logs.output


async def test_a_working_runner_outlives_the_daemon_and_is_adopted_by_the_next(rig, name):
    async with ready(rig) as backend:
        await backend.start(rig.spec(name))
        await rig.listen(name)
        await rig.take_job(name)
        await reaches(backend, name, Phase.WORKING)
    async with ready(rig) as backend:
        await reaches(backend, name, Phase.WORKING)
        await rig.exit(name, 2, "Lost the server")
        assert (await reaches(backend, name, Phase.EXITED)).exit_code == 2
        await backend.stop(name)
        await eventually(lambda: is_gone(rig, backend, name))


async def test_stopping_ends_a_live_runner_and_may_be_repeated(rig, name):
    async with ready(rig) as backend:
        await backend.start(rig.spec(name))
        await rig.listen(name)
        await reaches(backend, name, Phase.LISTENING)
        await asyncio.gather(backend.stop(name), backend.stop(name))
        await eventually(lambda: is_gone(rig, backend, name))
        await backend.stop(name)
        await backend.stop("never-started")


async def test_a_name_in_use_is_refused_and_its_runner_unharmed(rig, name):
    async with ready(rig) as backend:
        spec = rig.spec(name)
        await backend.start(spec)
        with pytest.raises(BackendError):
            await backend.start(spec)
        await rig.listen(name)
        await reaches(backend, name, Phase.LISTENING)
        await backend.stop(name)


async def test_another_installations_runner_is_neither_listed_nor_stopped(rig, name):
    async with ready(rig) as ours:
        await ours.start(rig.spec(name))
        async with ready(rig, install_id="two") as theirs:
            assert not await instance(theirs, name)
            await theirs.stop(name)
        await rig.listen(name)
        await reaches(ours, name, Phase.LISTENING)
        await ours.stop(name)


async def test_a_purged_host_is_no_longer_found_at_its_site(rig, name):
    async with ready(rig, install_id=name) as backend:
        await backend.start(rig.spec(name))
        site = await backend.site()
        await backend.stop(name)
        await eventually(lambda: is_gone(rig, backend, name))
    async with rig.backend(install_id=name) as backend:
        await backend.purge(None)
        after = await backend.site()
    assert site.id
    assert (after.id, after.hosts) == (site.id, ())
