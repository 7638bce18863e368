"""Limits, figures, logs and caches, on Docker Engine and a bridge network."""

import asyncio
import os
from dataclasses import replace

import pytest

from app.backends.container.docker import caches, stats
from app.model.instance import Ending, Phase
from app.model.spec import Build
from app.network import Network
from app.scaler.hosts.backend import BackendError
from tests.backends.engines import LISTENING, ON_DOCKER, ON_PODMAN, RUNNING
from tests.engines.watching import reaches, reported
from tests.support.waiting import eventually

pytestmark = ON_DOCKER

TAKE_JOB = f"echo '{LISTENING}'; echo '{RUNNING}'"


@pytest.fixture
def docker(on_docker):
    return on_docker


async def test_a_job_over_its_memory_limit_is_killed_and_that_is_said(docker, backend):
    docker.configure(memory="32MiB", cpus=os.cpu_count() + 1)
    ended = await docker.ending_of(backend, f"{TAKE_JOB}; exec python3 -c 'b\"x\" * 2**27'")
    assert (ended.exit_code, ended.ending) == (137, Ending.OUT_OF_MEMORY)
    assert ended.activity.out_of_memory


async def test_a_jobs_cpu_and_memory_are_measured_without_the_start_up(
    docker, backend, monkeypatch
):
    async def measured():
        activity = (await reaches(backend, "a", Phase.WORKING)).activity
        return activity and activity.cpu_s > 0.25 and activity.memory_bytes > 10**8

    def burn(seconds):
        return f"import time\nwhile time.process_time() < {seconds}: pass"

    monkeypatch.setattr(stats, "LISTENER_CPU", 0.3)
    monkeypatch.setattr(stats, "WORKER_CPU", 0.3)
    await backend.start(docker.spec("a"))
    hold = "held = b'x' * 10**8; time.sleep(600)"
    docker.order("a", f'{TAKE_JOB}; exec python3 -c "{burn(0.9)}\n{hold}"')
    await eventually(measured)
    docker.engine.run("kill", (await docker.traces("a"))[0].id)
    activity = (await reaches(backend, "a", Phase.EXITED)).activity
    assert activity.cpu_s < 0.9
    assert 10**8 < activity.peak_memory_bytes < 1.3 * 10**8


def test_cached_files_are_not_counted_as_memory():
    v1 = {"total_active_file": 30, "total_inactive_file": 20, "active_file": 1}
    assert stats.held({"usage": 100, "stats": v1}) == 50
    assert stats.held({"usage": 100, "stats": {"active_file": 30, "inactive_file": 20}}) == 50


async def test_a_refusal_and_the_end_of_diag_outlast_the_runner(docker, backend):
    repos = "".join(f"{10**9 + number} served private\n" for number in range(12_500))
    await backend.start(replace(docker.spec("a"), files={"repos": repos}))
    script = f"""{TAKE_JOB}
        echo "it knows $(wc -l <"$STABLEHAND_GUARD_FILES/repos") repos" >"$STABLEHAND_GUARD_REFUSAL"
        mkdir -p _diag/pages; echo a step >_diag/pages/1.log; ln -s /etc/hosts _diag/Link_1.log
        seq 100000 >_diag/Runner_20260102-030405-utc.log; exit"""
    docker.order("a", script)
    assert (await reaches(backend, "a", Phase.EXITED)).activity.refusal == "it knows 12500 repos"
    diagnostics = (await backend.logs("a")).diagnostics
    assert diagnostics.startswith("==> Runner_20260102-030405-utc.log <==\n")
    assert diagnostics.endswith("\n100000\n")
    assert diagnostics.count("==>") == 1


async def test_a_job_gets_the_proxy_and_the_ca(docker):
    company = Network("http://me:hunter2@127.0.0.1:3128", ca="The company's CA")
    async with docker.backend_behind(company) as backend:
        await backend.prepare(docker.release)
        output = await docker.output_of(backend, 'echo "$https_proxy"; tail -n1 "$SSL_CERT_FILE"')
        [notice] = (await backend.report()).problems
    assert output.splitlines() == [company.proxy, company.ca]
    assert notice.summary == "The proxy is at 127.0.0.1, which in a container is that container."


async def test_one_pools_missing_image_stops_no_other_pool(docker):
    missing = f"{docker.engine.registry.address}/typo:1"
    docker.pools = {"good": {"labels": ["a"]}, "bad": {"labels": ["b"], "image": missing}}
    docker.configure()
    async with docker.backend() as backend:
        await backend.pull_images()
        report = await reported(backend, lambda report: report.problems)
        assert (report.blocked, report.preparing) == (None, None)
        assert f"cannot pull {missing}" in report.problems[0].summary
        with pytest.raises(BackendError, match="cannot pull"):
            await backend.start(replace(docker.spec("a"), build=Build(image=missing)))
        assert await docker.output_of(backend, "echo fine") == "fine"


@pytest.mark.parametrize(
    "rig", ["on_docker", pytest.param("on_podman", marks=ON_PODMAN)], indirect=True
)
async def test_a_cache_is_kept_for_one_key_and_no_other_ref_changes_it(rig):
    async def found_by(name, key, guard="true"):
        script = f"{TAKE_JOB}; {guard}; mkdir -p .cache/pip && echo $(ls .cache/pip)"
        script += f"; touch .cache/pip/{name} .cache/beside"
        output = await rig.output_of(backend, script, replace(rig.spec(name), cache_key=key))
        return output.splitlines()[2:]

    other_ref = 'true >"$STABLEHAND_GUARD_RECEIPT"'  # A puppet runs no guard, which would do this.
    rig.configure(caches=["~/.cache/pip"], min_free_disk=0)
    async with rig.backend() as backend:
        await backend.prepare(rig.release)
        assert await found_by("first", "build/1") == []
        assert await found_by("other-pool", "release/1") == []
        assert await found_by("public", None) == []
        await backend.start(replace(rig.spec("idle"), cache_key="build/1"))
        assert await found_by("pull-request", "build/1", other_ref) == ["first"]
        await backend.stop("idle")
        assert await found_by("next", "build/1") == ["first"]
    async with rig.backend() as backend:
        await reported(backend, lambda report: report.caches == {"build/1", "release/1"})
        assert await found_by("last", "build/1") == ["first next"]
        await backend.clear_caches([cache.name for cache in await backend.caches()])
        assert await found_by("cleared", "build/1", other_ref) == []


async def test_a_volume_that_any_branch_could_write_is_deleted(docker):
    labels = {"install": f"{docker.prefix}one", "host": "engine", "cache": "build/1"}
    options = (f"--label=stablehand.{name}={value}" for name, value in labels.items())
    docker.engine.run("volume", "create", *options)
    async with docker.backend() as backend:
        await reported(backend, lambda _: not docker.engine.caches())


@pytest.fixture
def rig(request):
    return request.getfixturevalue(request.param)


async def test_caches_give_way_oldest_first_to_the_budget_and_the_disk(
    docker, backend, monkeypatch, mount, tmp_path
):
    monkeypatch.setattr(caches, "PAUSE", 0.1)
    docker.configure(caches=["/cache"], min_free_disk="1MB")
    for key in ("old", "new"):
        spec = replace(docker.spec(key), cache_key=key)
        await docker.output_of(backend, f"{TAKE_JOB}; head -c 1000000 /dev/zero >/cache/x", spec)
    assert [cache.size // 10**5 for cache in await backend.caches()] == [10, 10]
    await backend.start(replace(docker.spec("busy"), cache_key="busy"))

    docker.configure(cache_budget="1500kB")
    await reported(backend, lambda report: report.caches == {"new"})
    # The disk of a volume holds no cache, so its shortage costs none.
    share = mount(tmp_path / "share")
    (share / "filler").write_bytes(bytes(2 * 2**20))
    docker.configure(volumes=[f"{share}:/share"])
    await reported(backend, lambda report: report.reading.disks[-1].free == 0)
    for _ in range(3):
        await asyncio.sleep(caches.PAUSE * 2)
        assert (await backend.report()).caches == {"new"}
    docker.configure(min_free_disk="900TB")
    await reported(backend, lambda report: not report.caches)
    await eventually(lambda: len(docker.engine.caches()) == 1)  # The running job has its own.
