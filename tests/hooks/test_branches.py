"""`pools.NAME.branches`. One table holds the planner and the guard together: where they differ, a
runner is started for a job that then fails."""

import json

import pytest
from pydantic import ValidationError

from app.model.host import HostState
from app.model.spec import Renewal
from app.planner.spec import desired_spec
from app.status.wording import describe
from app.store import runner_records
from tests.hooks.rig import SHELLS
from tests.hooks.test_guard import FORK, REPO, pull, verdict
from tests.hooks.test_launch_spec import ACME, launch, runner_of, settings_with
from tests.planner.world import World

RELEASE = {"branches": ["main", "v*"]}
ODD = {"branches": ["a.b", "fix/(x)+$y", "größe/*", "日本*", "x]*", "!x]y", "{a}|`b`;'c\""]}
COMMENTS = RELEASE | {"events": ["issue_comment", "workflow_run"]}
FORKS = RELEASE | {"allow_forks": True}

# The pool, the event, GITHUB_REF, and the planner's reason, or None if the job is served. A pull
# request's head branch is `main`, and the event of a fork's run ends in "@fork".
CASES = [
    (RELEASE, "push", "refs/heads/main", None),
    (RELEASE, "push", "refs/tags/v1.2", None),
    (RELEASE, "push", "refs/heads/v2/next", None),
    (RELEASE, "release", "refs/tags/v1", None),
    (RELEASE, "schedule", "refs/heads/main", None),
    (RELEASE, "workflow_dispatch", "refs/heads/main", None),
    (RELEASE, "workflow_dispatch", "refs/heads/mine", "branch-not-served"),
    (RELEASE, "push", "refs/heads/MAIN", "branch-not-served"),
    (RELEASE, "push", "refs/tags/V1", "branch-not-served"),
    (RELEASE, "push", "refs/heads/main2", "branch-not-served"),
    (RELEASE, "push", "refs/heads/x/main", "branch-not-served"),
    (RELEASE, "push", "refs/heads/refs/heads/main", "branch-not-served"),
    (RELEASE, "push", "refs/heads/$(true)main", "branch-not-served"),
    (RELEASE, "push", "refs/heads/main\u00a0", "branch-not-served"),
    (RELEASE, "push", "", "no-branch"),
    (RELEASE, "merge_group", "refs/heads/gh-readonly-queue/main/pr-1", "branch-not-served"),
    (RELEASE, "pull_request", "refs/pull/1/merge", "branch-of-pull-request"),
    (RELEASE, "pull_request", "refs/heads/main", "branch-of-pull-request"),  # once it is merged
    (RELEASE, "pull_request_target", "refs/heads/main", "branch-of-pull-request"),
    (RELEASE, "pull_request_review", "refs/pull/1/merge", "branch-of-pull-request"),
    (RELEASE, "issue_comment", "refs/heads/main", "event-not-served"),
    (RELEASE, "workflow_run", "refs/heads/main", "event-not-served"),
    (RELEASE, "fork", "refs/heads/main", "event-not-served"),
    (RELEASE, "an_event_of_next_year", "refs/heads/main", "event-not-served"),
    (COMMENTS, "issue_comment", "refs/heads/main", None),
    (COMMENTS, "workflow_run", "refs/heads/main", None),
    (COMMENTS, "push", "refs/heads/main", "event-not-served"),
    (COMMENTS | FORKS, "workflow_run@fork", "refs/heads/main", "origin-unknown"),
    (FORKS, "pull_request@fork", "refs/pull/1/merge", "branch-of-fork"),
    (FORKS, "pull_request_target@fork", "refs/heads/main", "branch-of-fork"),
    ({"branches": ["!wip/*"]}, "push", "refs/heads/any", None),
    ({"branches": ["!wip/*"]}, "push", "refs/tags/wip/1", "branch-not-served"),
    ({"branches": ["*"]}, "pull_request", "refs/pull/1/merge", "branch-of-pull-request"),
    ({"branches": ["refs/tags/v*"]}, "push", "refs/tags/v1", None),
    ({"branches": ["refs/tags/v*"]}, "push", "refs/heads/main", "branch-not-served"),
    ({}, "pull_request", "refs/pull/1/merge", None),
    ({}, "issue_comment", "refs/heads/main", None),
]
ODD_CASES = [
    (ODD, "push", "refs/heads/a.b", None),
    (ODD, "push", "refs/heads/a-b", "branch-not-served"),
    (ODD, "push", "refs/heads/fix/(x)+$y", None),
    (ODD, "push", "refs/heads/größe/1", None),
    (ODD, "push", "refs/heads/GRÖßE/1", "branch-not-served"),
    (ODD, "push", "refs/heads/日本語", None),
    (ODD, "push", "refs/heads/x]z", None),
    (ODD, "push", "refs/heads/x]y", "branch-not-served"),
    (ODD, "push", "refs/heads/{a}|`b`;'c\"", None),
]


def planned(pool, event, ref):
    """Why the planner starts no runner, or None if it starts one."""
    event, _, fork = event.partition("@")
    branch = "main" if event.startswith("pull_request") else ref.split("/", 2)[-1] or None
    world = World(pools={"build": pool})
    job = world.queue(event=event, fork=bool(fork), branch=branch)
    plan = world.plan()
    return None if plan.launches else plan.waits[job.id].reason.code


async def guarded(machine, pool, event, ref):
    event, _, fork = event.partition("@")
    head, payload = FORK if fork else REPO, {}
    if event.startswith("pull_request"):
        payload = pull(head, "main")
    elif event == "workflow_run":
        payload = {"workflow_run": {"head_repository": head}}
    payload |= {"repository": REPO | {"default_branch": "main"}}
    spec = launch(**pool)
    env = spec.env | {"GITHUB_REF": ref, "STABLEHAND_ADMISSION_DIR": None}
    return await verdict(machine, payload, event, repos=spec.files["repos"], **env)


@pytest.mark.parametrize(("pool", "event", "ref", "reason"), CASES + ODD_CASES)
async def test_the_planner_and_the_guard_agree(machine, pool, event, ref, reason):
    assert planned(pool, event, ref) == reason
    assert (await guarded(machine, pool, event, ref) == "allowed") == (reason is None)


@pytest.mark.parametrize("machine", SHELLS, indirect=True)
async def test_every_shell_reads_odd_names_alike(machine):
    for *job, reason in ODD_CASES:
        assert (await guarded(machine, *job) == "allowed") == (reason is None), job


@pytest.mark.parametrize(
    ("branches", "ref", "refusal"),
    [
        (["main"], "refs/tags/main", "a tag with the default branch's name"),
        (["refs/heads/stable"], "refs/tags/stable", "not among"),
        (["refs/tags/v*"], "refs/heads/v1", "not among"),
    ],
)
async def test_only_the_guard_can_tell_a_tag_from_a_branch(machine, branches, ref, refusal):
    assert refusal in await guarded(machine, {"branches": branches}, "push", ref)


def test_jobs_of_one_repo_are_told_apart_by_branch_and_the_cause_names_it():
    world = World(pools={"build": RELEASE})
    jobs = [world.queue(branch=branch) for branch in ("main", "mine", "v1", "yours")]
    assert len(world.plan().launches) == 2
    assert describe(world.why(jobs[3]).reason).startswith("The job runs on yours, and pool build")


@pytest.mark.parametrize(
    "values",
    [
        {"branches": []},
        {"branches": ["v[0-9]*"]},
        {"branches": ["!"]},
        {"branches": ["refs/pull/*"]},
        {"branches": ["main"], "events": ["push", "pull_request_target"]},
    ],
)
def test_branches_that_can_never_match_are_an_error(values):
    with pytest.raises(ValidationError, match="branches"):
        settings_with(**values)


def test_a_stored_runner_is_replaced_for_new_branches_but_not_for_the_new_field():
    settings = settings_with()
    stored = json.loads(runner_records.dump(runner_of(settings)))
    del stored["spec"]["trust"]["branches"], stored["spec"]["trust"]["selected_repos_hash"]
    runner = runner_records.parse(json.dumps(stored), settings)

    def renewal(settings):
        return runner.spec.renewal_for(desired_spec(runner, settings, HostState(), ACME))

    assert renewal(settings) is None
    assert renewal(settings_with(**RELEASE)) is Renewal.REPLACE
