"""What Docker Engine is told of a job's size, and what becomes of a job that overruns."""

from dataclasses import replace

import pytest

from app.model.instance import IncidentType, Phase
from app.model.size import JobSize, SizeSource
from tests.backends.engines import LISTENING, ON_DOCKER, RUNNING
from tests.backends.test_process_sizes import MB, activity_of, holding
from tests.engines.watching import reaches
from tests.support.cgroups import own_cgroup
from tests.support.waiting import eventually

pytestmark = ON_DOCKER

TAKE_JOB = f"trap 'echo Exiting...; exit 0' INT; echo '{LISTENING}'; echo '{RUNNING}'"


@pytest.fixture
def docker(on_docker):
    return on_docker


def learned(cpus, megabytes):
    return JobSize(cpus, megabytes * MB, SizeSource.LEARNED)


async def test_a_learned_size_gives_shares_that_follow_the_job_and_no_limit(docker, backend):
    async def host_config():
        return (await docker.engine.inspect(*await docker.traces("a")))["HostConfig"]

    async def has_new_shares():
        return (await host_config())["CpuShares"] == 1024

    await backend.start(replace(docker.spec("a"), size=learned(3, 500)))
    config = await host_config()
    assert [config[key] for key in ("CpuShares", "NanoCpus", "Memory")] == [3072, 0, 0]
    assert config["PidsLimit"] == 4096
    docker.order("a", TAKE_JOB)
    await reaches(backend, "a", Phase.WORKING)
    await backend.resize({"a": learned(0.1, 50)})
    await eventually(has_new_shares)


async def test_a_job_that_forks_without_end_is_ended(docker, backend):
    docker.configure(max_processes=40)
    bomb = "import os, time\nwhile True:\n try: os.fork()\n except OSError: time.sleep(0.1)"
    ended = await docker.ending_of(backend, f"{TAKE_JOB}; python3 -c '{bomb}'")
    assert ended.activity.incident.kind is IncidentType.PROCESSES


async def test_when_memory_runs_out_the_container_over_its_size_ends(docker, backend, monkeypatch):
    sizes = {"good": learned(1, 300), "greedy": learned(1, 20)}
    with own_cgroup() as cgroup:
        cgroup.limit_memory(400 * MB)
        cgroup.take_containers(monkeypatch)
        await backend.resize(sizes)
        for name, size in sizes.items():
            await backend.start(replace(docker.spec(name), size=size))
        docker.order("good", f"{TAKE_JOB}; {holding(200)} &")
        await activity_of(backend, "good", lambda used: used.memory_bytes > 200 * MB)
        docker.order("greedy", f"{TAKE_JOB}; for _ in 1 2 3 4 5; do {holding(50)} & sleep 1; done")
        ended = await reaches(backend, "greedy", Phase.EXITED)
        assert (ended.exit_code, ended.activity.incident.kind) == (0, IncidentType.OVER_SIZE)
        spared = await activity_of(backend, "good", lambda used: used.memory_bytes > 200 * MB)
        assert (spared.incident, spared.out_of_memory) == (None, False)
        for name in sizes:
            await backend.stop(name)
