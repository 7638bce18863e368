"""One table of cases, run against the ledger in Python and against the job hooks' shell script."""

import random
from dataclasses import asdict, replace

import pytest

from app.job_hooks.outside import OutsideUse
from app.job_hooks.policy import sizes_file
from app.job_hooks.queue import SlotFile, verdicts
from app.model.size import UNKNOWN, JobSize, Profile, SizeSource
from app.planner.hook_queue import (
    AdmissionLimits,
    MachineSize,
    hook_capacity,
    size_on,
    without_a_slot,
)
from app.planner.ledger import Capacity, Declared, Ledger, Limit, Resource, Use
from app.planner.limits.gate import headroom
from tests.hooks.rig import call
from tests.planner.world import World

GB = 10**9
NOW = 10_000
MACHINE = MachineSize(8000, 16_000)
LIMITS = AdmissionLimits("enforce", 2, 600, 600, is_hard=False)
# A size is in thousandths of a CPU and in megabytes. A 0 stands for an equal share.
BUILD, LINT, NEW, GIANT = "6000.10000", "500.200", "0.0", "9000.20000"
NOTHING = OutsideUse()


@pytest.fixture(autouse=True)
def no_remembered_requests():
    """A remembered request would hide a change that `make mutants` makes."""
    Capacity.request.cache_clear()


def held(size, waited=0, priority=0):
    return size, waited, priority


def entries(running, line):
    slots = [f"slot.1.{n}.x.worker.1.{size}" for n, size in enumerate(running, 1)]
    tickets = [
        f"line.{n}.{n}.x.{NOW - waited}.{size}.{priority}"
        for n, (size, waited, priority) in enumerate(line, 1)
    ]
    return slots, tickets


def in_python(slots, tickets, limits, machine, outside):
    """Return the place, the permission to start and the binding limits of each ticket."""
    files = list(map(SlotFile.parse, slots + tickets))
    found = verdicts(files, limits, machine, outside, NOW)
    return {
        each.key: (place, each.may_start, [short.limit.resource for short in each.shortfalls])
        for place, each in enumerate(found)
    }


def in_shell(slots, tickets, limits, machine, outside):
    given = {key: int(value) for key, value in asdict(limits).items() if key != "mode"}
    if machine:
        totals = sizes_file(machine, limits, {}, []).split()
        given |= dict(f"total_{word}".split("=") for word in totals)
    for name, value in (word.split("=") for word in outside.text(NOW).split()):
        given[name if name.startswith("spare") else f"outside_{name}"] = value
    options = [word for pair in given.items() for word in ("-v", "{}={}".format(*pair))]
    found = {}
    for ticket in tickets:
        names = " ".join(slots + tickets)
        said = call("queue.sh", "decide", ticket, names, "-v", f"now={NOW}", *options)
        verdict, _, ahead, short, *_ = said.split()
        resources = [part.split(":")[0] for part in short.strip("-,").split(",") if part]
        found[ticket] = (int(ahead), verdict in ("start", "next"), resources)
    return found


def case(name, running, line, expected, machine=MACHINE, outside=NOTHING, **limits):
    """`expected` has "start", "line" or the binding limits for each held job."""
    given = (*entries(running, line), replace(LIMITS, **limits), machine, outside)
    return pytest.param(given, expected, id=name)


SLEEPING = OutsideUse(spare_millicpus=8000, spare_megabytes=1600)
CASES = [
    case("an empty machine", [], [held(BUILD)], ["start"]),
    case("memory binds under max_concurrent", ["1000.10000"], [held("1000.10000")], ["memory"],
         limit=3, is_hard=True),
    case("memory may be filled exactly", ["1000.10000"], [held("1000.6000")], ["start"]),
    case("one megabyte too many", ["1000.10000"], [held("1000.6001")], ["memory"]),
    case("every limit is named", [BUILD], [held(BUILD)], ["ceiling memory cpus"], ceiling=1),
    case("a light job passes full CPUs", ["4000.1000"] * 2, [held(LINT)], ["start"]),
    case("half a share is not light", ["4000.1000"] * 2, [held("2000.100")], ["cpus"]),
    case("light jobs fill the CPUs too", ["1900.100"] * 4, [held(LINT)], ["light"]),
    case("max_concurrent counts light jobs", [LINT] * 2, [held(LINT)], ["jobs"], is_hard=True),
    case("max_concurrent is reached, not passed", [LINT], [held(LINT)] * 2, ["start", "line"],
         is_hard=True),
    case("the default limit does not count them", [LINT] * 2, [held(LINT)], ["start"]),
    case("an unmeasured machine counts", [LINT] * 2, [held(LINT)], ["jobs"], machine=None),
    case("a ceiling counts", [LINT] * 2, [held(LINT)], ["ceiling"], ceiling=2),
    case("a ceiling leaves containers out", [LINT] * 2, [held(LINT)], ["start"], ceiling=3,
         outside=OutsideUse(jobs=1)),
    case("containers use memory", [], [held(BUILD)], ["memory"],
         outside=OutsideUse(1, 1000, 7000)),
    case("new jobs get equal shares", [NEW] * 2, [held(NEW)] * 2, ["start", "line"], limit=3),
    case("shares run out", [NEW] * 3, [held(NEW)], ["memory cpus"], limit=3),
    case("a higher count would shrink the shares", [NEW] * 2, [held(NEW)], ["jobs"], is_hard=True),
    case("a giant runs alone", [], [held(GIANT), held(LINT)], ["start", "line"]),
    case("a giant waits for a lint", [LINT], [held(GIANT)], ["memory"]),
    case("guesses in use hold a lint", [NEW] * 2, [held(LINT)], ["memory"]),
    case("a lint borrows from sleeping guesses", [NEW] * 2, [held(LINT)], ["start"],
         outside=SLEEPING),
    case("the loan runs out", [NEW] * 2, [held("500.900")] * 2, ["start", "line"],
         outside=SLEEPING),
    case("a job larger than the reserve cannot borrow", [NEW] * 2, [held("500.1601")], ["memory"],
         outside=SLEEPING),
    case("a build borrows idle CPUs", [NEW] * 2, [held("3000.200")], ["start"], outside=SLEEPING),
    case("a guess cannot borrow", [NEW] * 2, [held(NEW)], ["memory cpus"],
         outside=OutsideUse(spare_millicpus=8000, spare_megabytes=9000)),
    case("a lint passes a build", [BUILD], [held(BUILD, 299), held(LINT)],
         ["memory cpus", "start"]),
    case("until the build is overdue", [BUILD], [held(BUILD, 300), held(LINT)],
         ["memory cpus", "line"]),
    case("only what is lacking is saved", [BUILD], [held("6000.1000", 300), held(LINT)],
         ["cpus", "start"]),
    case("a priority goes first", [], [held(NEW, 599), held(NEW, 0, 10)], ["line", "start"],
         limit=1, top_priority=10),
    case("only whole minutes count", [], [held(NEW, 0), held(NEW, 59)], ["start", "line"],
         limit=1, top_priority=10),
    case("until waiting has made up for it", [], [held(NEW, 600), held(NEW, 0, 10)],
         ["start", "line"], limit=1, top_priority=10),
]  # fmt: skip


@pytest.mark.parametrize("judge", [in_python, in_shell])
@pytest.mark.parametrize(("given", "expected"), CASES)
def test_the_table(judge, given, expected):
    found = judge(*given)
    answers = (found[ticket] for ticket in given[1])
    assert [
        " ".join(short) or ("start" if may else "line") for _, may, short in answers
    ] == expected


def test_python_and_the_shell_agree_on_random_machines():
    rng, seen = random.Random(1), set()
    sizes = [BUILD, LINT, NEW, "5000.1000", "1300.100", "0.12000", "2000.0"]
    for _ in range(60):
        line = [held(rng.choice(sizes), rng.randrange(400), rng.choice([-2, 0, 5])) for _ in "abc"]
        limits = replace(LIMITS, limit=3, is_hard=rng.random() < 0.5, top_priority=5)
        given = (
            *entries(rng.choices(sizes, k=rng.randrange(4)), line),
            replace(limits, ceiling=rng.choice([0, 0, 2])),
            MACHINE,
            rng.choice([NOTHING, OutsideUse(1, 4000, 3000, 7000), SLEEPING]),
        )
        found = in_python(*given)
        assert found == in_shell(*given), given
        seen.update(resource for _, _, short in found.values() for resource in short)
    assert seen == set(Resource) - {Resource.GPUS}


# The hooks are given finished figures, so the rules that make those figures have no shell side.
MEMORY, CPUS = Limit(Resource.MEMORY, 16 * GB, overcommit=GB), Limit(Resource.CPUS, 8)
LIGHT, GPUS = Limit(Resource.LIGHT_CPUS, 8), Limit(Resource.GPUS, 2)
SHARE = JobSize(4, 8 * GB, SizeSource.SHARE)
HOST = Capacity((MEMORY, CPUS, LIGHT, GPUS), SHARE)


@pytest.mark.parametrize(
    ("profile", "host", "pool", "expected"),
    [
        (UNKNOWN, (), (), (4, 8 * GB, "share")),
        (Profile(1, GB), (), (), (1, GB, "learned")),
        (Profile(1), (), (), (1, 8 * GB, "learned")),
        (Profile(memory_bytes=8 * GB), (), (), (4, 8 * GB, "share")),
        (Profile(memory_bytes=9 * GB), (), (), (4, 9 * GB, "learned")),
        (Profile(1, GB), (2,), (), (2, GB, "host")),
        (Profile(1, GB), (2,), (None, 3 * GB), (2, 3 * GB, "pool")),
        (Profile(7, GB), (), (None, 3 * GB), (4, 3 * GB, "pool")),
    ],
)
def test_each_figure_of_a_size_has_its_own_source(profile, host, pool, expected):
    assert HOST.size_of(profile, Declared(*host), Declared(*pool)) == expected


@pytest.mark.parametrize(
    ("size", "use", "amounts", "unused"),
    [
        (JobSize(7, GB, SizeSource.LEARNED), None, {MEMORY: GB, CPUS: 4}, {}),
        (JobSize(7, GB, SizeSource.POOL), None, {MEMORY: GB, CPUS: 7}, {}),
        (JobSize(1, GB, SizeSource.POOL), None, {MEMORY: GB, LIGHT: 1}, {}),
        (JobSize(1, GB, SizeSource.POOL), Use(None, 0), {MEMORY: GB, LIGHT: 1}, {}),
        (JobSize(1, GB, SizeSource.POOL), Use(3, 2 * GB), {MEMORY: 2 * GB, CPUS: 3}, {}),
        (SHARE, Use(7, 9 * GB), {MEMORY: 9 * GB, CPUS: 4}, {MEMORY: 0, CPUS: 0}),
        (SHARE, Use(1, GB), {MEMORY: 8 * GB, CPUS: 4}, {MEMORY: 7 * GB, CPUS: 3}),
        (SHARE, Use(None, GB), {MEMORY: 8 * GB, CPUS: 4}, {MEMORY: 7 * GB}),
    ],
)
def test_a_job_is_charged_its_size_or_its_use_and_only_a_guess_lends(size, use, amounts, unused):
    request = HOST.request(size, use=use)
    assert (request.amounts, request.unused) == (amounts, unused)


def test_a_learned_mean_is_charged_in_full_where_a_person_set_the_cpus():
    build = JobSize(7, GB, SizeSource.LEARNED)
    assert replace(HOST, cpus_are_set=True).request(build).amounts[CPUS] == 7


def test_a_loan_is_no_larger_than_the_reserve_and_ends_with_the_lender():
    sleeper = HOST.request(SHARE, use=Use(0, 0))
    ledger = Ledger().plus(sleeper, sleeper)
    assert ledger.loan(MEMORY) == GB
    assert not ledger.shortfalls(HOST.request(JobSize(1, GB, SizeSource.LEARNED)))
    (short,) = ledger.shortfalls(HOST.request(JobSize(1, GB + 1, SizeSource.LEARNED)))
    assert (short.limit, short.needs, short.free) == (MEMORY, GB + 1, 0)
    assert ledger.minus(sleeper, sleeper).loan(MEMORY) == 0


def test_no_job_runs_alone_on_fewer_gpus_than_it_needs():
    lint = JobSize(1, GB, SizeSource.POOL)
    assert [short.limit for short in Ledger().shortfalls(HOST.request(lint, gpus=3))] == [GPUS]
    assert not Ledger().shortfalls(HOST.request(lint, gpus=2))
    assert HOST.request(lint, gpus=None).amounts[GPUS] == 1


CEILING, JOBS = Limit(Resource.CEILING, 2), Limit(Resource.JOBS, 2)


@pytest.mark.parametrize(
    ("limits", "size", "named"),
    [
        ((CEILING, MEMORY, CPUS), SHARE, [CEILING]),
        ((CEILING, JOBS), SHARE, [CEILING]),
        ((CEILING, CPUS), JobSize(7, GB, SizeSource.LEARNED), [CEILING]),
        ((CEILING, MEMORY, CPUS), JobSize(4, 8 * GB, SizeSource.POOL), [CEILING, MEMORY, CPUS]),
    ],
)
def test_a_limit_that_a_higher_ceiling_would_lift_too_is_not_named(limits, size, named):
    request = Capacity(limits, SHARE).request(size)
    assert [short.limit for short in Ledger().plus(request, request).shortfalls(request)] == named


def test_idle_cpus_do_not_let_a_job_borrow_more_memory_than_the_reserve():
    cpus = Limit(Resource.CPUS, 8, overcommit=8)
    host = Capacity((Limit(Resource.MEMORY, 99 * GB, overcommit=GB), cpus), SHARE)
    ledger = Ledger().plus(*[host.request(SHARE, use=Use(0, 0))] * 2)
    assert not ledger.shortfalls(host.request(JobSize(3, GB, SizeSource.POOL)))
    assert ledger.shortfalls(host.request(JobSize(3, 2 * GB, SizeSource.POOL)))


def test_what_is_free_is_told_for_each_resource():
    request = HOST.request(SHARE)
    free = [Ledger().plus(request).free(each, request) for each in (Resource.CPUS, Resource.JOBS)]
    assert (free, Ledger().free(Resource.CPUS, request)) == ([4, None], 8)


HOSTS = {
    "local": {"ceiling": 3, "total_cpus": 6, "total_memory": "9GB", "overtake_limit": "1m"},
    "engine": {"backend": "docker", "ceiling": 1, "cpus": 2},
}


@pytest.mark.parametrize(
    ("admission", "expected"),
    [({}, (3, False, 3)), ({"max_concurrent": 2}, (2, True, 0))],
)
def test_the_hooks_limits_come_from_the_hosts_that_they_serve(admission, expected):
    admission = {"mode": "enforce", "max_wait": "2m", "slot_ttl": "3h", **admission}
    limit, is_hard, ceiling = expected
    limits = AdmissionLimits.of(World(hosts=HOSTS, admission=admission).settings)
    assert limits == AdmissionLimits("enforce", limit, 120, 3 * 3600, is_hard, ceiling, 60, 0)


def test_the_hooks_charge_a_container_its_declared_size_and_no_slot():
    world = World(hosts=HOSTS, pools={"build": {"memory": "1GB"}})
    settings, machine = world.settings, world.settings.hosts["local"].machine
    size = MachineSize.of(headroom(world.snapshot(), settings), settings, machine)
    assert size == (6000, 9000, True)
    capacity = hook_capacity(AdmissionLimits.of(settings), size)
    assert (capacity.share, capacity.cpus_are_set) == ((2, 3 * GB, "share"), True)
    declared = size_on(capacity, world.runner(host="engine"), UNKNOWN, settings)
    request = without_a_slot(capacity.request(declared))
    assert {limit.resource: n for limit, n in request.amounts.items()} == {"cpus": 2, "memory": GB}
