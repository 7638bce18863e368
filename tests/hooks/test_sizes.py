"""Admission by size and priority."""

import json
import random

import pytest

from app.job_hooks.policy import settings_files, sizes_file
from app.model.job import Job, Run, Status
from app.model.size import JobKind, Profile
from app.planner.hook_queue import AdmissionLimits, MachineSize
from app.settings import Settings
from app.settings.priorities import priority_of
from app.store.admission import JobKey
from tests.hooks.rig import SHELLS, call
from tests.support.needs import program

GB = 10**9
LIMITS = AdmissionLimits("enforce", 2, 600, 600)
PROFILES = {
    JobKind(1, "CI", "build"): Profile(6, 10 * GB),
    JobKind(1, "CI", "Check the style"): Profile(0.5, GB // 5),
    JobKind(1, "CI", "test (fast)"): Profile(1, 3 * GB),
    JobKind(1, "CI", "test (slow)"): Profile(3, 2 * GB),
    JobKind(1, "CI", "hungry"): Profile(memory_bytes=12 * GB),
}
KEYS = [JobKey(JobKind(1, "CI", "Check the style"), "lint", ("self-hosted", "GPU"))]
SIZES = sizes_file(MachineSize(8000, 16_000, cpus_are_set=True), LIMITS, PROFILES, KEYS)
BUILD, LINT, UNKNOWN = "6000.10000", "500.200", "0.0"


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
    sizes = sizes_file(MachineSize(8000, 16_000), LIMITS, PROFILES, KEYS)
    assert "build\t0\t10000" in sizes
    assert "lint\t500\t200" in sizes


async def test_a_higher_limit_shrinks_the_share_of_a_new_job_with_no_daemon(machine):
    machine.publish(limit=3, files={"sizes": SIZES})
    for _ in range(3):
        assert (await machine.running("new")).log == ["exit 0"]
