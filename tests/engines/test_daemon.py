"""The real daemon on the real engines."""

import contextlib

import pytest

from app.backends.container.launch import LISTENER
from app.simulator import JobSpec
from tests.backends.engines import LISTENING, ON_DOCKER, ON_KUBERNETES, ON_PODMAN, RUNNING
from tests.engines.network import reachable_from
from tests.engines.podman import Podman
from tests.engines.registry import BORROWED, layer
from tests.support.stable import QUIET_HOST
from tests.support.waiting import eventually


def docker_host(stable, podman, **more):
    """With no `image`: the stand-in runner is published under the official image's name."""
    releases = stable.sim.releases
    image = layer(package=releases.archive())
    podman.registry.push(f"actions/actions-runner:{releases.latest}", image)
    engine = {"backend": "docker", "url": podman.url, "network": "host", "volumes": BORROWED}
    return {**engine, **QUIET_HOST, "ceiling": 2, **more}


def cluster_host(stable, api_server, kubelet, ceiling):
    async def play_runner(container):
        runner = stable.sim.runners.pretend(container.env["ACTIONS_RUNNER_INPUT_JITCONFIG"])
        container.say(LISTENING)
        await eventually(lambda: runner.busy or runner.removed_at, 3600)
        if any(job.runner is runner for job in stable.sim.runs.jobs.values()):
            container.say(RUNNING)
        await eventually(lambda: runner.removed_at, 3600)
        await kubelet.exit(container, 0)

    kubelet.run = play_runner
    kubeconfig = api_server.write_kubeconfig(stable.folder / "kubeconfig")
    limits = {"ceiling": ceiling, "max_runners": ceiling}
    return {"backend": "kubernetes", "kubeconfig": kubeconfig, **limits}


def queue(stable, count):
    return [stable.sim.queue(stable.repo, ["build"], duration=None) for _ in range(count)]


async def until_working(*jobs):
    await eventually(lambda: all("main" in job.steps for job in jobs), 60)


async def until_clean(stable, engine=None, kubelet=None):
    async def nothing_runs():
        return not (engine and await engine.containers()) and not (kubelet and kubelet.pods)

    await stable.until_clean()
    await eventually(nothing_runs)


@pytest.fixture
async def served_by_podman(podman, stable):
    stable.configure(hosts={"local": None, "engine": docker_host(stable, podman)})
    yield stable
    await stable.kill()


@ON_PODMAN
async def test_a_container_takes_a_job_and_leaves_nothing(served_by_podman, podman):
    stable = served_by_podman
    job = stable.sim.queue(stable.repo, ["build"], duration=0.1)
    await stable.start()
    assert await eventually(lambda: job.conclusion, 60) == "success"
    await until_clean(stable, podman)
    assert len(stable.sim.runners.made) == 1


@ON_PODMAN
async def test_a_containers_job_has_samples_and_a_killed_worker_shows(served_by_podman, podman):
    async def field(name):
        return (await stable.get(f"/api/v1/jobs/{job.id}"))[name]

    stable = served_by_podman
    job = stable.sim.queue(stable.repo, ["build"], script='sleep 8; kill -KILL "$PPID"')
    await stable.start()
    await eventually(lambda: job.conclusion, 60)
    assert "killed by SIGKILL" in await eventually(lambda: field("ended_by"))
    assert max(sample["memory_bytes"] for sample in await field("samples")) > 10**6
    await until_clean(stable, podman)


@ON_PODMAN
async def test_containers_outlive_a_killed_daemon_which_clears_up_on_its_return(
    served_by_podman, podman
):
    stable = served_by_podman
    ends_meanwhile, ends_later = queue(stable, 2)
    await stable.start()
    await until_working(ends_meanwhile, ends_later)
    await stable.kill()
    stable.sim.runs.finish(ends_meanwhile)
    await eventually(lambda: ends_meanwhile.conclusion)

    await stable.start()
    await stable.until_runners(1)
    await stable.until_runners(1, "busy")
    stable.sim.runs.finish(ends_later)
    await until_clean(stable, podman)
    assert (ends_meanwhile.conclusion, ends_later.conclusion) == ("success", "success")


@ON_PODMAN
async def test_a_forks_job_that_takes_a_container_runs_no_step(served_by_podman):
    stable = served_by_podman
    await stable.start(pools={"build": {"repos": ["acme/web"], "min": 1}})
    await stable.until_runners(1, "idle")
    run = stable.sim.runs.create(
        stable.repo, JobSpec("test", ["build"]), event="pull_request", fork=True
    )
    [job] = run.jobs
    assert await eventually(lambda: job.conclusion) == "failure"
    assert job.steps == []
    assert "it comes from a fork" in "".join(job.outputs.values())

    async def says_why():
        return "refused it: it comes from a fork" in str(await stable.get(f"/api/v1/jobs/{job.id}"))

    await eventually(says_why)


@pytest.fixture
async def on_a_bridge(dockerd, hurried, tmp_path):
    """Returns a function that configures a host on Docker Engine, with `files` in its image."""

    def configure(files=(), env=(), **pool):
        runner = layer(package=hurried.sim.releases.archive())
        image = dockerd.registry.push(
            f"stand-in:{tmp_path.name}", layer(files), base=runner, env=env
        )
        host = {"backend": "docker", "network": dockerd.network, "volumes": BORROWED, **QUIET_HOST}
        pools = {"build": {"image": image, **pool}}
        hurried.configure(hosts={"local": None, "engine": host}, pools=pools)

    async with reachable_from(dockerd.gateway, hurried.sim):
        yield configure


@ON_DOCKER
async def test_a_container_that_lives_on_after_its_job_is_stopped(on_a_bridge, dockerd, hurried):
    lingering = """#!/usr/bin/python3 -IS
import os, sys
sys.path.insert(0, "/home/runner/bin")
from standin.listener import main
main("/home/runner")
os.execlp("sleep", "sleep", "3600")"""
    on_a_bridge({LISTENER[0]: lingering})
    async with hurried.running() as sim:
        job = sim.queue(hurried.repo, ["build"])
        assert await eventually(lambda: job.conclusion, 60) == "success"
        [container] = await dockerd.containers()
        assert "completed with result: Succeeded" in dockerd.run("logs", container.id)

        await hurried.clock.skip(60, step=10)
        assert [each["State"] for each in await dockerd.containers()] == ["running"]
        await hurried.clock.skip(90, step=10)
        await until_clean(hurried, dockerd)


@ON_DOCKER
async def test_a_pools_image_limits_and_hook_apply_with_no_download_list(
    on_a_bridge, dockerd, hurried
):
    hook = ["ACTIONS_RUNNER_HOOK_JOB_STARTED=/mine.sh"]
    on_a_bridge({"/mine.sh": "echo the image says hello"}, hook, cpus=1, memory="128MiB")
    hurried.sim.faults.fail(503, path="downloads")
    async with hurried.running() as sim:
        job = sim.queue(hurried.repo, ["build"], duration=None)
        await until_working(job)
        limits = (await dockerd.inspect(*await dockerd.containers()))["HostConfig"]
        assert (limits["NanoCpus"], limits["Memory"]) == (10**9, 2**27)
        assert "the image says hello" in job.outputs["started-hook"]
        sim.runs.finish(job)
        await until_clean(hurried, dockerd)


@ON_KUBERNETES
@pytest.mark.timeout(480)  # an emulated API server on a busy machine
async def test_200_jobs_become_200_pods_within_the_ceiling(api_server, kubelet, stable):
    host = cluster_host(stable, api_server, kubelet, ceiling=50)
    kubelet.binding = False
    stable.sim.limits.enabled = False  # which would hold registrations to 180 a minute
    jobs = queue(stable, 200)
    await stable.start(hosts={"local": None, "cluster": host})
    await eventually(lambda: len(stable.sim.runs.running) == 50, 90)
    await stable.until_cause(jobs[-1], "host-limit")

    def finish_those_running():
        for job in list(stable.sim.runs.running):
            stable.sim.runs.finish(job)
        return all(job.conclusion for job in jobs)

    await eventually(finish_those_running, 300)
    await until_clean(stable, kubelet=kubelet)
    assert {job.conclusion for job in jobs} == {"success"}
    assert (kubelet.made, kubelet.most_alive) == (200, 50)
    assert api_server.items("pods") == api_server.items("secrets") == []


@ON_KUBERNETES
async def test_a_server_overflows_into_a_cluster_which_carries_on_without_it(
    api_server, kubelet, stable
):
    async def hosts_of(*jobs):
        await until_working(*jobs)
        hosts = {runner["name"]: runner["host"] for runner in await stable.runners()}
        return [hosts[job.runner.name] for job in jobs]

    async def is_removed(runner):
        return not await podman.containers(runner.name)

    async def until_states(**states):
        async def reached():
            hosts = (await stable.get("/api/v1/hosts"))["hosts"]
            return states.items() <= {host["name"]: host["state"] for host in hosts}.items()

        await eventually(reached)

    with contextlib.closing(Podman()) as podman:
        server = docker_host(stable, podman)
        cluster = cluster_host(stable, api_server, kubelet, ceiling=2)
        await stable.start(
            hosts={"local": None, "server": server, "cluster": cluster},
            pools={"build": {"hosts": ["server", "cluster"]}},
        )
        await until_states(server="ready", cluster="ready")
        first, second = queue(stable, 2)
        assert await hosts_of(first, second) == ["server", "server"]
        [third] = queue(stable, 1)
        assert await hosts_of(third) == ["cluster"]

        stable.sim.runs.finish(first)  # so that the server has room when it goes
        await eventually(lambda: is_removed(first.runner))
        podman.stop()
        await until_states(server="down")
        [fourth] = queue(stable, 1)
        assert await hosts_of(fourth) == ["cluster"]
        [fifth] = queue(stable, 1)

        podman.start()
        assert await hosts_of(second, fifth) == ["server", "server"]
        for job in (second, third, fourth, fifth):
            stable.sim.runs.finish(job)
        await until_clean(stable, podman, kubelet)
        assert {job.conclusion for job in stable.sim.runs.jobs.values()} == {"success"}
