"""Admission by size and priority."""

import json
import os
import random
import subprocess

import pytest

import hooks
from app.job_hooks import queue
from app.job_hooks.outside import OutsideUse
from app.job_hooks.policy import AdmissionLimits, Amounts, settings_files, sizes_file
from app.model.job import Job, Run, Status
from app.model.size import JobKind, Profile
from app.settings import Settings
from app.settings.priorities import priority_of
from app.store.admission import JobKey
from tests.hooks.rig import SHELLS
from tests.support.needs import program

GB = 10**9
TOTAL = Amounts(8000, 16_000)
NOW = 10_000
PROFILES = {
    JobKind(1, "CI", "build"): Profile(6, 10 * GB),
    JobKind(1, "CI", "Check the style"): Profile(0.5, GB // 5),
    JobKind(1, "CI", "test (fast)"): Profile(1, 3 * GB),
    JobKind(1, "CI", "test (slow)"): Profile(3, 2 * GB),
    JobKind(1, "CI", "hungry"): Profile(memory_bytes=12 * GB),
}
KEYS = [JobKey(JobKind(1, "CI", "Check the style"), "lint", ("self-hosted", "GPU"))]
SIZES = sizes_file(TOTAL, 2, PROFILES, KEYS, cpus_are_set=True)
BUILD, LINT, UNKNOWN = "6000.10000", "500.200", "0.0"


def call(script, *command, **env):
    shell = [program("dash"), "-c", f'here=$0; . "$0/{script}"; "$@"', hooks.FOLDER, *command]
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C"} | env
    return subprocess.run(shell, env=env, capture_output=True, text=True, check=True).stdout


def slot(size):
    return f"slot.1.1.x.worker.1.{size}"


def ticket(place, size, waited=0, priority=0):
    return f"line.{place}.{place}.x.{NOW - waited}.{size}.{priority}"


def decide(mine, *others, total=TOTAL, **changes):
    limits = {"now": NOW, "limit": 2, "is_hard": 0, "overtake_limit": 300, "top_priority": 0}
    limits |= {"total_cpus": total.millicpus, "total_memory": total.megabytes} | changes
    options = (word for key, value in limits.items() for word in ("-v", f"{key}={value}"))
    return call("queue.sh", "decide", mine, " ".join((mine, *others)), *options).split()


@pytest.mark.parametrize("machine", SHELLS, indirect=True)
async def test_a_lint_passes_a_held_build_with_no_daemon(machine):
    machine.publish(limit=None, files={"sizes": SIZES})
    first = await machine.running("build")
    second = await machine.holding("build")
    assert "it needs 10.0 GB, and 6.0 GB is free" in second.log[0]
    for _ in range(2):
        assert (await machine.running("lint")).log == ["exit 0"]
    await first.complete()
    assert await second.status() == 0


async def test_a_release_goes_before_a_job_that_came_first(machine):
    machine.publish(priorities=[{"priority": 10, "workflows": ["Release"]}])
    holder = await machine.running()
    early = await machine.holding("early")
    release = await machine.holding("release", GITHUB_WORKFLOW="Release")
    assert "1 ahead in line" in await early.next_line()
    await holder.complete()
    assert await release.status() == 0
    assert "admitted early" not in machine.story()


def test_small_jobs_pass_a_large_one_only_until_it_has_waited_too_long():
    lint = ticket(2, LINT)
    assert decide(lint, slot(BUILD), ticket(1, BUILD, waited=299))[0] == "start"
    overdue = ticket(1, BUILD, waited=300)
    assert decide(lint, slot(BUILD), overdue)[0] == "line"
    assert decide(overdue, lint)[0] == "start"
    short_of_cpus_alone = ticket(1, "6000.1000", waited=300)
    assert decide(lint, slot(BUILD), short_of_cpus_alone)[0] == "start"


def test_waiting_raises_a_priority_until_it_is_the_highest():
    release = ticket(2, UNKNOWN, priority=10)
    assert decide(release, ticket(1, UNKNOWN, waited=599), limit=1, top_priority=10)[0] == "start"
    assert decide(release, ticket(1, UNKNOWN, waited=600), limit=1, top_priority=10)[0] == "line"


def test_a_job_larger_than_the_machine_runs_alone():
    giant = ticket(1, "9000.20000")
    assert decide(giant)[0] == "start"
    assert decide(giant, slot(LINT))[0] == "memory"
    assert decide(ticket(2, LINT), slot("9000.20000"))[0] == "memory"


def test_jobs_are_counted_under_a_ceiling_and_where_sizes_are_unknown():
    lints = ticket(1, LINT), slot(LINT), slot(LINT)
    assert decide(*lints)[0] == "start"
    assert decide(*lints, is_hard=1)[0] == decide(*lints, total=Amounts())[0] == "jobs"
    assert decide(*lints, ceiling=2)[0] == "jobs"
    assert decide(*lints, ceiling=3, outside_jobs=1)[0] == "start"
    assert decide(ticket(1, UNKNOWN), *[slot(UNKNOWN)] * 2, limit=3)[0] == "start"
    assert decide(ticket(1, UNKNOWN), *[slot(UNKNOWN)] * 3, limit=3)[0] == "memory"


def test_the_daemon_gives_the_reason_and_the_place_that_the_hook_goes_by():
    rng, verdicts = random.Random(1), set()
    for _ in range(60):
        sizes = iter(rng.choices([BUILD, LINT, UNKNOWN, "5000.1000", "1900.100"], k=8))
        line = [
            ticket(n, next(sizes), rng.randrange(400), rng.choice([-2, 0, 5])) for n in (1, 2, 3)
        ]
        names = [*line, *(slot(next(sizes)) for _ in range(rng.randrange(4)))]
        is_hard, outside = rng.randrange(2), OutsideUse(*rng.choice([(0, 0, 0), (1, 4000, 3000)]))
        ceiling = rng.choice([0, 0, 2])
        limits = AdmissionLimits("enforce", 3, 600, 600, bool(is_hard), ceiling, 300, 5)
        held = queue.waiting(list(map(queue.SlotFile.parse, names)), limits, TOTAL, outside, NOW)
        place, (file, reason) = rng.choice(list(enumerate(held.items())))
        names.remove(file.name)
        options = dict(
            zip(("outside_jobs", "outside_cpus", "outside_memory"), outside, strict=True)
        )
        options |= {"limit": 3, "is_hard": is_hard, "ceiling": ceiling, "top_priority": 5}
        verdict, _, ahead, *_ = decide(file.name, *names, **options)
        verdicts.add(verdict)
        assert int(ahead) == place
        is_short = verdict in ("jobs", "memory", "cpus")
        assert reason.code == f"held-for-{verdict}" if is_short else "-for-" not in reason.code
    assert verdicts == {"start", "next", "line", "jobs", "memory", "cpus"}


@pytest.mark.parametrize(
    ("key", "env", "expected"),
    [
        ("build", {}, BUILD),
        ("lint", {}, LINT),
        ("test", {}, "3000.3000"),
        ("hungry", {}, "4000.12000"),
        ("build", {"GITHUB_WORKFLOW": "Other"}, UNKNOWN),
        ("build", {"GITHUB_REPOSITORY_ID": "11"}, UNKNOWN),
        ("build", {"STABLEHAND_POOL_MILLICPUS": "2000"}, "2000.10000"),
    ],
)
def test_a_job_finds_its_size_by_its_key(tmp_path, key, env, expected):
    (tmp_path / "sizes").write_text(SIZES)
    env = {"GITHUB_REPOSITORY_ID": "1", "GITHUB_WORKFLOW": "CI", "GITHUB_JOB": key} | env
    assert call("job.sh", "size_and_priority", tmp_path, **env) == f"{expected}.0"


@pytest.mark.parametrize("awk", ["awk", "busybox"])
def test_a_hook_gives_a_job_the_priority_that_the_planner_does(tmp_path, awk):
    rules = [
        {"priority": 9, "branches": ["main", "V*.[0]"], "repos": ["!acme/old"]},
        {"priority": -3, "events": ["schedule"]},
        {"priority": 2, "workflows": ["*e*e*"], "repos": ["acme/w*"]},
        {"priority": 1, "labels": ["gpu"]},
    ]
    settings = Settings.model_validate({"priorities": rules})
    (tmp_path / "priorities").write_text(settings_files(settings)["priorities"])
    (tmp_path / "sizes").write_text(SIZES)
    (tmp_path / "awk").symlink_to(program(awk))
    rng, found = random.Random(2), set()
    for _ in range(25):
        repo, workflow = rng.choice(["Acme/Web", "acme/old"]), rng.choice(["CI", "Release"])
        branch = rng.choice(["main", "main2", "v1.[0]", "v1.0"])
        event, head = rng.choice([("push", 1), ("schedule", 1), ("pull_request", 2)])
        payload = {"repository": {"id": 1}, "pull_request": {"head": {"repo": {"id": head}}}}
        (tmp_path / "event.json").write_text(json.dumps(payload))
        env = {
            "PATH": str(tmp_path),
            "GITHUB_REPOSITORY": repo,
            "GITHUB_REPOSITORY_ID": "1",
            "GITHUB_WORKFLOW": workflow,
            "GITHUB_JOB": "lint",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_HEAD_REF" if head == 2 else "GITHUB_REF_NAME": branch,
        }
        labels = KEYS[0].labels if workflow == "CI" else ()
        job = Job(1, 1, 1, "lint", labels, Status.QUEUED, 0, workflow=workflow, branch=branch)
        expected = priority_of(settings.priorities, job, repo, Run(1, 1, event, head == 2))
        found.add(expected)
        assert call("job.sh", "size_and_priority", tmp_path, **env).endswith(f".{expected}"), env
    assert found == {9, -3, 2, 1, 0}


def test_without_total_cpus_a_build_is_charged_one_share_of_them():
    sizes = sizes_file(TOTAL, 2, PROFILES, KEYS, cpus_are_set=False)
    assert f"build\t{TOTAL.millicpus // 2}\t10000" in sizes
    assert "lint\t500\t200" in sizes
