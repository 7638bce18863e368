from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from app.model.job import Status
from app.model.labels import fits
from app.model.runner import State, Wanted
from app.model.size import kind_of
from app.model.spec import Lifecycle
from app.status.wording import describe, next_step
from tests.planner.world import GB, MONDAY, World

LABELS = st.lists(st.sampled_from("abc"), unique=True, max_size=3)
REPOS = st.sampled_from(["web", "api", "docs"])
RARELY = st.sampled_from([False, False, True])


@st.composite
def pools(draw, lifecycles):
    pool = {"labels": draw(LABELS), "lifecycle": draw(st.sampled_from(lifecycles))}
    pool |= {
        "scope": draw(st.sampled_from(["repo", "org"])),
        "max": draw(st.none() | st.integers(1, 6)),
    }
    pool["provision_unserved"] = pool["lifecycle"] == "persistent" and draw(st.booleans())
    if pool["scope"] == "org":
        return pool | {"min": draw(st.integers(0, 1))}
    return pool | {"max_per_repo": draw(st.none() | st.integers(1, 3))}


@st.composite
def worlds(draw, lifecycles=("ephemeral", "persistent"), states=tuple(State)):
    hosts = {
        "local": {"ceiling": draw(st.integers(1, 5)), "max_runners": draw(st.integers(1, 8))},
        "far": {"backend": "kubernetes", "ceiling": draw(st.integers(1, 3))},
    }
    named = dict(
        zip("xyz", draw(st.lists(pools(lifecycles), min_size=1, max_size=3)), strict=False)
    )
    world = World(hosts=hosts, pools={"build": None, **named})
    for _ in range(draw(st.integers(0, 6))):
        labels, ago = draw(LABELS), draw(st.integers(0, 900))
        world.queue(draw(st.integers(1, 5)), draw(REPOS), labels, ago=ago, lasts=5)
    for _ in range(draw(st.integers(0, 6)) if states else 0):
        state, pool = draw(st.sampled_from(states)), draw(st.sampled_from([*named, None]))
        persistent = pool is None or named[pool]["lifecycle"] == "persistent"
        host = "local" if persistent else draw(st.sampled_from(list(hosts)))
        fields = (
            {"wanted": Wanted.REMOVED if draw(RARELY) else Wanted.RUNNING}
            if pool
            else {"labels": tuple(draw(LABELS))}
        )
        ago = draw(st.sampled_from([0, 30, 500, 10**6]))
        world.runner(state, pool, draw(REPOS), ago=ago, host=host, **fields)
    if states and draw(RARELY):
        world.hosts["far"] = replace(world.hosts["far"], drained=True)
    return world


def usage(world):
    """What counts against each limit, with that limit."""
    used, limits = Counter(), {}
    for runner in world.runners.values():
        if runner.state is State.GONE:
            continue
        host, pool = world.settings.hosts[runner.host], world.settings.pools.get(runner.pool)
        first = runner in world.launched and pool.provision_unserved  # which may waive headroom
        counts = {} if first or not pool else {("runners", runner.host): host.max_runners}
        if runner.kind is Lifecycle.EPHEMERAL or runner.state is State.BUSY:
            counts["ceiling", runner.host] = host.ceiling
        if pool and runner.state is not State.UNREGISTERED:
            counts["max", runner.pool] = pool.max
            if runner.target.scope == "repo":
                counts[runner.pool, runner.target] = pool.max_per_repo
        used.update(counts.keys())
        limits |= counts
    return used, limits


def no_launch_exceeds_a_limit(world):
    before, _ = usage(world)
    world.act()
    world.runners |= {runner.name: runner for runner in world.retired}  # they are not gone yet
    after, limits = usage(world)
    assert all(limits[k] is None or n <= max(limits[k], before[k]) for k, n in after.items())


def no_job_counts_twice(world):
    result = world.plan()
    for_jobs = [launch for launch in result.launches if "queued" in describe(launch.reason)]
    starting = [wait for wait in result.waits.values() if wait.cause == "starting"]
    named = [
        describe(wait.reason).split()[1]
        for wait in starting
        if describe(wait.reason).startswith("Runner")
    ]
    assert len(named) == len(set(named))
    assert len(starting) == len(named) + len(for_jobs)


def only_idle_runners_are_retired_and_each_once(world):
    retired = [retire.runner for retire in world.plan().retirements]
    assert all(runner.state is State.IDLE for runner in retired)
    assert len(retired) == len({runner.key for runner in retired})


def every_waiting_job_has_a_cause_evidence_and_a_next_step(world):
    waits = world.plan().waits
    assert waits.keys() == {job.id for job in world.jobs.values() if job.status is Status.QUEUED}
    assert all(
        wait.cause != "unknown" and describe(wait.reason) and next_step(wait.reason)
        for wait in waits.values()
    )


def a_steady_state_yields_an_empty_plan(world):
    world.act()
    while world.retired:  # a freed slot is filled by the plan after it
        world.retired.clear()
        world.act()
    result = world.plan()
    assert (result.launches, result.retirements) == ([], [])


def no_job_waits_beside_free_room(world):
    world.act()
    world.act()  # a freed slot is filled by the plan after it
    result = world.plan()
    for wait in result.waits.values():
        if wait.cause == "host-limit" and not world.settings.pools[wait.pool].persistent:
            assert all(host.shortages or host.down for host in result.hosts.values())


def nothing_starts_on_a_drained_host(world):
    assert not any(world.hosts[launch.host].drained for launch in world.plan().launches)


PROMISES = (
    no_launch_exceeds_a_limit,
    no_job_counts_twice,
    only_idle_runners_are_retired_and_each_once,
    every_waiting_job_has_a_cause_evidence_and_a_next_step,
    a_steady_state_yields_an_empty_plan,
    no_job_waits_beside_free_room,
    nothing_starts_on_a_drained_host,
)


@settings(max_examples=250)
@given(worlds())
def test_every_plan_keeps_its_promises(world):
    """Each world is held to all of them, since making one costs more than planning it."""
    for promise in PROMISES:
        promise(world.copy())


@settings(max_examples=40)
@given(worlds(["ephemeral"], states=()))
def test_no_target_starves_beside_one_that_never_lets_up(world):
    offered = [("self-hosted", *pool.labels) for pool in world.settings.pools.values()]
    servable = {
        j.id for j in world.jobs.values() if any(fits(j.labels, given) for given in offered)
    }
    world.run(600, step=5, each=lambda: world.queue(1, "greedy", ["self-hosted"], lasts=5))
    assert servable <= {job.id for job in world.finished}


KINDS = st.tuples(
    st.sampled_from([0.1, 1, 3, 12]),  # CPUs
    st.sampled_from([1, 2, 5, 9, 15]),  # GB
    st.sampled_from([10, 40]),  # seconds
    st.sampled_from([("a",), ("b",), ("a", "b"), ("self-hosted",)]),
)


@st.composite
def sized_worlds(draw):
    """Two hosts on a machine of 16GB. The kinds of job come with it, as arguments of `queue`."""
    machine = {"total_cpus": 8, "total_memory": "16GB", "overtake_limit": "30s"}
    hosts = {
        "local": machine | {"ceiling": draw(st.none() | st.integers(1, 6))},
        "engine": machine | {"backend": "docker", "max_runners": 3},
    }
    pool = {"labels": ["a", "b"], "scope": draw(st.sampled_from(["repo", "org"]))}
    pool["placement"] = draw(st.sampled_from(["fill", "spread"]))
    priorities = [{"priority": 1, "repos": "acme/api"}] if draw(RARELY) else []
    world, kinds = World(hosts=hosts, pools={"build": pool}, priorities=priorities), []
    for number, (cpus, memory, lasts, labels) in enumerate(
        draw(st.lists(KINDS, min_size=2, max_size=5))
    ):
        repo, name = draw(REPOS), f"kind {number}"
        world.learn(name, cpus, memory, lasts if draw(st.booleans()) else None, repo, labels)
        kinds.append({"repo": repo, "labels": labels, "name": name, "lasts": lasts})
    return world, kinds


@settings(max_examples=40)
@given(sized_worlds(), st.randoms(use_true_random=True))
def test_memory_is_never_overcommitted_whichever_job_github_hands_out(sized, chance):
    world, kinds = sized
    world.offered = lambda jobs: chance.sample(jobs, len(jobs))
    for _ in range(12):
        world.queue(**chance.choice(kinds))

    def within_the_machine():
        assert sum(world.profiles[kind_of(j)].memory_bytes for j in world.running()) <= 16 * GB

    while world.jobs and world.now < MONDAY + 2000:
        world.run(5, step=5, each=within_the_machine)
    assert not world.jobs


@settings(max_examples=30)
@given(sized_worlds())
def test_no_job_starves_in_an_endless_stream_of_others(sized):
    world, kinds = sized
    for kind in kinds:
        world.queue(2, **kind)
    world.run(20, step=5)
    owed = {world.queue(**kind).id for kind in kinds}
    while owed & world.jobs.keys():
        assert world.now < MONDAY + 1500
        queued = Counter(job.name for job in world.jobs.values() if job.status is Status.QUEUED)
        for kind in kinds[1:]:
            if queued[kind["name"]] < 3:
                world.queue(**kind)
        world.run(5, step=5)
