from dataclasses import replace

import pytest

from app.model.instance import Activity
from app.model.job import Status
from app.model.runner import State
from app.model.spec import Renewal
from app.planner.spec import desired_spec, spec_for
from app.status.wording import describe, next_step
from tests.planner.world import GB, World

MACHINE = {"ceiling": None, "total_cpus": 12, "total_memory": "30GB"}


def sized(host=None, hosts=None, **config):
    """Three jobs of unknown size fit, or two builds, or many lints."""
    config.setdefault("pools", {"build": {"labels": ["build", "light"]}})
    world = World(hosts={"local": MACHINE | (host or {}), **(hosts or {})}, **config)
    for repo in ("web", "api"):
        world.learn("build", 6, 12, lasts=600, repo=repo)
        world.learn("lint", 0.5, 1, lasts=20, repo=repo)
    return world


def running(world, name, repo="web", *, ago=0, **fields):
    job = world.queue(1, repo, name=name, status=Status.IN_PROGRESS, lasts=600)
    return world.runner(State.BUSY, repo=repo, ago=ago, job_id=job.id, last_job_at=0, **fields)


def said(world, job):
    return describe(world.why(job).reason)


@pytest.mark.parametrize(
    ("cores", "ceiling", "slots"),
    [(2, None, 2), (12, None, 3), (28, None, 7), (2, 9, 9), (32, 3, 3)],
)
def test_a_new_installation_runs_as_many_jobs_as_it_had_slots(cores, ceiling, slots):
    world = World(hosts={"local": {"ceiling": ceiling}})
    world.report(reading={"cores": cores, "memory_bytes": 17_179_869_184})
    job = world.queue(40)
    assert len(world.plan().launches) == slots
    assert world.plan().sizes[job.id].source == "share"


def test_a_size_is_the_pools_then_the_hosts_then_learned():
    hosts = {"engine": {"backend": "docker", "cpus": 3}}
    pools = {
        "build": {"hosts": ["local"]},
        "boxed": {"labels": ["boxed"], "hosts": ["engine"]},
        "large": {"labels": ["large"], "hosts": ["engine"], "memory": "20GB"},
    }
    world = sized(hosts=hosts, pools=pools)
    jobs = [world.queue(labels=[label], name="lint") for label in pools]
    assert [world.plan().sizes[job.id] for job in jobs] == [
        (0.5, GB, "learned"),
        (3, GB, "host"),
        (3, 20 * GB, "pool"),
    ]


@pytest.mark.parametrize(("seen", "charged"), [(2, 10), (14, 14)])
def test_a_kind_with_few_runs_is_charged_a_share_at_least(seen, charged):
    world = sized()
    world.learn("new", None, seen)
    job = world.queue(name="new")
    assert world.plan().sizes[job.id].memory_bytes == charged * GB


def test_lints_pass_a_build_that_does_not_fit_and_both_causes_give_figures():
    world = sized()
    running(world, "build"), running(world, "build")
    build = world.queue(name="build", ago=10)
    lint = world.queue(8, "api", name="lint")
    assert len(world.plan().launches) == 6
    assert "needs about 12GB of memory," in said(world, build)
    assert "needs about 1GB of memory, and 0B is free" in said(world, lint)


def test_cpus_run_out_too():
    world = sized({"total_memory": "300GB"})
    build = world.queue(3, name="build")
    assert len(world.plan().launches) == 2
    assert "needs about 6 CPUs, and the other runners leave 0 free" in said(world, build)


def test_builds_that_use_every_core_keep_their_slots_unless_total_cpus_is_set():
    world = sized({"total_cpus": None, "total_memory": "300GB"})
    world.report(reading={"cores": 12})
    world.queue(9, name="build")
    assert len(world.plan().launches) == 3


def test_a_ceiling_stays_a_hard_limit():
    world = sized({"ceiling": 4})
    world.queue(20, name="lint")
    assert len(world.plan().launches) == 4


def test_light_jobs_are_not_charged_a_builds_load():
    world = sized()
    running(world, "build", ago=300), running(world, "build", ago=300)
    world.report(reading={"load": 30.0, "cores": 12})
    world.queue(6, "api", name="lint")
    assert len(world.plan().launches) == 6


def test_a_runner_is_charged_for_the_largest_job_that_it_could_get():
    world = sized()
    running(world, "build"), running(world, "build")
    lint, build = world.queue(name="lint"), world.queue(name="build")
    assert not world.plan().launches
    assert "a larger job, which GitHub could give" in said(world, lint)
    assert "labels in `runs-on` differ" in next_step(world.why(lint).reason)
    assert "larger job" not in said(world, build)


def test_one_large_job_is_charged_to_only_one_of_the_runners_that_could_get_it():
    world = sized()
    world.queue(name="build"), world.queue(30, name="lint")
    assert len(world.act().launches) == 19
    assert world.plan().hosts["local"].memory_bytes == 30 * GB


def test_labels_are_narrowed_to_keep_a_build_off_a_lints_runner():
    world = sized()
    running(world, "build"), running(world, "build")
    world.queue(name="build", ago=10), world.queue(labels=["self-hosted", "LIGHT"], name="lint")
    [launch] = world.act().launches
    assert launch.labels == ("self-hosted", "light")

    spec = spec_for(*launch[:4], world.settings)
    runner, snapshot = replace(world.launched[0], spec=spec), world.snapshot()
    place = (snapshot.hosts["local"], snapshot.directory)
    assert spec.renewal_for(desired_spec(runner, world.settings, *place)) is None
    relabelled = sized(pools={"build": {"labels": ["build"]}}).settings
    assert spec.renewal_for(desired_spec(runner, relabelled, *place)) is Renewal.REPLACE


def test_labels_stay_whole_among_jobs_of_one_size():
    world = World(hosts={"local": MACHINE}, pools={"build": {"labels": ["build", "light"]}})
    world.learn("lint", 0.5, 1), world.learn("lint", 0.5, 1, labels=["light"])
    world.queue(name="lint"), world.queue(labels=["light"], name="lint")
    assert {len(launch.labels) for launch in world.plan().launches} == {5}


@pytest.mark.parametrize(("backend", "renewal"), [("docker", Renewal.REPLACE), ("process", None)])
def test_a_new_size_replaces_containers_and_not_processes(backend, renewal):
    def spec(**pool):
        hosts = {"local": None, "one": {"backend": "docker"}} if backend == "docker" else {}
        world = World(hosts=hosts, pools={"build": pool})
        return spec_for("build", *world.settings.hosts, world.target(), ("build",), world.settings)

    assert spec().renewal_for(spec(memory="2GB")) is renewal


def test_a_running_job_is_charged_what_it_uses_above_its_size():
    world = sized()
    runner = running(world, "lint", ago=20)
    world.extra["activity"] = {runner.key: Activity(160, 5 * GB, 19 * GB)}
    load = world.plan().hosts["local"]
    assert (load.cpus, load.memory_bytes) == (8, 19 * GB)
    assert "11GB is free" in said(world, world.queue(name="build"))


def test_jobs_that_are_not_ours_take_a_share_each():
    world = sized()
    world.report(foreign_jobs=2)
    world.queue(20, name="lint")
    assert len(world.plan().launches) == 10


def test_a_job_larger_than_the_host_runs_alone():
    world = sized({"overtake_limit": 0})
    world.learn("link", 2, 40)
    world.queue(1, "api", name="lint", lasts=5)
    world.run(3)
    link = world.queue(name="link", lasts=30)
    assert "has to run alone" in said(world, link)
    world.queue(3, "api", name="lint", lasts=5)
    seen = set()
    world.run(60, each=lambda: seen.add(frozenset(job.name for job in world.running())))
    assert seen - {frozenset()} == {frozenset({"lint"}), frozenset({"link"})}
    assert len(world.finished) == 5


def test_a_job_waits_for_a_host_that_is_large_enough():
    far = {"backend": "kubernetes", "ceiling": 1, "total_memory": "64GB"}
    world = sized(hosts={"far": far})
    world.learn("link", 2, 40)
    world.queue(2, name="link")
    assert [launch.host for launch in world.plan().launches] == ["far"]


def test_an_engine_in_a_virtual_machine_has_only_its_own_memory():
    world = sized(
        {"total_memory": None},
        {"engine": {"backend": "docker"}},
        pools={"build": {"hosts": ["engine"]}},
    )
    world.report(reading={"memory_bytes": 32 * GB})
    world.report("engine", reading={"memory_bytes": 8 * GB})
    world.queue(20, name="lint")
    assert len(world.plan().launches) == 7


@pytest.mark.parametrize(("total_memory", "launches"), [(None, 3), ("100GB", 4), ("2GB", 2)])
def test_the_memory_limit_of_the_daemons_cgroup_counts(total_memory, launches):
    world = sized({"total_memory": total_memory})
    world.report(reading={"memory_bytes": 32 * GB, "memory_limit_bytes": 4 * GB})
    world.queue(20, name="lint")
    assert len(world.plan().launches) == launches


@pytest.mark.parametrize(
    ("limit", "kind", "inside"),
    [({"memory_limit_bytes": 4 * GB}, "lint", 3), ({"cpu_limit": 2}, "new", 2)],
)
def test_a_cgroup_limits_its_process_hosts_together_and_not_the_engine_beside_them(
    limit, kind, inside
):
    hosts = {"second": {"root": "/second", "trust_jobs": True}, "engine": {"backend": "docker"}}
    pools = {"build": {"hosts": ["local", "second", "engine"]}}
    world = sized({"total_memory": None, "total_cpus": None}, hosts, pools=pools)
    machine = {"cores": 64, "memory_bytes": 256 * GB}
    world.report("engine", reading=machine)
    for name in ("local", "second"):
        world.report(name, reading=machine | limit)
    world.queue(12, name=kind)
    placed = [launch.host for launch in world.plan().launches]
    assert (len(placed) - placed.count("engine"), len(placed)) == (inside, 12)


@pytest.mark.parametrize(("left", "passes"), [(100, True), (10, False)])
def test_past_the_overtake_limit_only_jobs_that_end_in_time_may_pass(left, passes):
    world = sized()
    running(world, "build", ago=600 - left), running(world, "build")
    world.queue(name="build", ago=299)
    lint = world.queue(1, "api", name="lint")
    assert world.why(lint).cause == "starting"
    assert world.plan().review_at == world.now + 1
    world.now += 1
    assert ("saved for a larger job" not in said(world, lint)) is passes


def test_a_stream_of_small_jobs_does_not_starve_a_large_one():
    world = sized({"overtake_limit": "1m"})
    world.queue(24, "api", name="lint", lasts=20)
    world.run(10)
    world.learn("link", 2, 29)
    link = world.queue(name="link", lasts=5)
    world.run(100, each=lambda: world.queue(1, "api", name="lint", lasts=20))
    assert link.id in {job.id for job in world.finished}


def test_a_job_that_waits_for_a_gpu_holds_up_no_other():
    hosts = {"local": None, "box": MACHINE | {"backend": "docker", "gpus": [0]}}
    world = World(hosts=hosts, pools={"build": {"gpus": 0}, "gpu": {"labels": ["gpu"]}})
    world.queue(3, labels=["gpu"], ago=900), world.queue(3, "api")
    assert [launch.pool for launch in world.plan().launches] == ["gpu", "build", "build"]


def test_as_many_idle_runners_give_way_as_a_large_job_needs():
    world = sized()
    idle = [world.runner(repo="docs", ago=ago) for ago in (60, 50, 40)]
    world.queue(name="build")
    assert {retire.runner.name for retire in world.plan().retirements} == {r.name for r in idle[:2]}


def test_a_lints_left_over_runner_gives_way_at_its_repos_limit():
    world = sized(pools={"build": {"labels": ["build", "light"], "max_per_repo": 1}})
    left_over = world.runner(labels=("light",), ago=20)
    world.queue(name="build")
    assert [retire.runner for retire in world.plan().retirements] == [left_over]


@pytest.mark.parametrize("scope", ["repo", "org"])
@pytest.mark.parametrize(("labels", "kept"), [(["build"], 1), (["gpu"], 3)])
def test_spare_runners_have_room_for_the_largest_job_that_may_come(scope, labels, kept):
    pool = {"scope": scope, "min": 3, "repos": ["acme/web"]}
    world = World(hosts={"local": MACHINE}, pools={"build": pool})
    world.learn("link", 2, 16, labels=labels)
    world.run(60)
    assert (len(world.launched), world.retired) == (kept, [])


def test_a_spare_runners_room_goes_to_short_jobs():
    world = sized(pools={"build": {"min": 1, "repos": ["acme/web", "acme/*"]}})
    world.learn("link", 2, 30)
    world.run(60)
    world.queue(5, name="lint"), world.queue(5, "api", name="lint")
    world.run(1)
    assert len(world.running()) == 10


def test_an_idle_runner_goes_when_a_job_that_it_could_get_no_longer_fits():
    world = sized()
    running(world, "build"), running(world, "lint")
    idle = world.runner(ago=20)
    assert not world.plan().retirements
    running(world, "build")
    [(runner, reason)] = world.plan().retirements
    assert runner == idle and "could be given a job that needs about 12GB" in describe(reason)


def test_labels_are_narrowed_against_a_build_that_is_not_queued_yet():
    world = sized()
    world.learn("lint", 0.5, 1, labels=["light"])
    world.queue(labels=["light"], name="lint")
    assert [launch.labels for launch in world.plan().launches] == [("light",)]


def test_a_runner_with_no_job_is_not_called_a_job():
    world = sized({"total_memory": "18GB"})
    world.learn("link", 2, 16)
    world.runner()
    assert "the other runners leave 8 CPUs and 2GB free" in said(world, world.queue(repo="docs"))


@pytest.mark.parametrize("state", list(State))
@pytest.mark.parametrize("lost", [{"host": "gone"}, {"pool": "gone"}])
def test_a_runner_whose_host_or_pool_left_the_settings_holds_up_nothing(state, lost):
    world = sized()
    runner = world.runner(state, repo="docs", ago=60)
    world.runners[runner.name] = replace(runner, **lost)
    world.queue(3, name="build")
    assert world.plan().launches


@pytest.mark.parametrize("state", [State.REGISTERING, State.STARTING, State.IDLE])
def test_a_runner_is_charged_for_its_job_before_its_host_has_seen_it_start(state):
    world = sized()
    running(world, "build")
    early, taken = world.runner(state), world.queue(name="build", status=Status.IN_PROGRESS)
    world.jobs[taken.id] = replace(taken, runner_name=early.name)
    world.queue(name="build")
    world.queue(3, name="lint")
    assert not world.plan().launches  # any new runner could get the third build
