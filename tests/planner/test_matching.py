from dataclasses import replace

import pytest

from app.model.directory import Certainty, RunnerGroup
from app.model.job import Status
from app.model.runner import State
from app.planner.snapshot import ForeignRunner
from app.status.wording import describe, next_step
from tests.planner.world import ORG, World

OVERLAPPING = {"build": {"labels": ["build"]}, "large": {"labels": ["build", "large"]}}


def pools(result):
    return sorted(launch.pool for launch in result.launches)


def test_labels_match_in_any_case_and_need_no_self_hosted():
    world = World(pools={"bot": {"labels": ["dependabot"], "default_labels": False}})
    world.queue(labels=["SELF-HOSTED", "linux", "Build"])
    world.queue(labels=["dependabot"])
    assert pools(world.plan()) == ["bot", "build"]


def test_a_job_that_two_pools_fit_gets_one_runner_from_the_plainer():
    world = World(pools=OVERLAPPING)
    world.queue()
    assert pools(world.plan()) == ["build"]


def test_a_full_pool_overflows_into_the_next_that_fits_and_stays_there():
    world = World(pools=OVERLAPPING | {"build": {"max": 1}})
    world.queue(2)
    assert pools(world.act()) == ["build", "large"]
    assert not world.plan().launches


def test_the_special_runner_is_counted_for_the_job_that_needs_it():
    world = World(pools=OVERLAPPING)
    world.runner(pool="large")
    world.queue(ago=5)
    world.queue(labels=["large"])
    assert pools(world.plan()) == ["build"]


def test_jobs_are_rearranged_among_runners_before_another_is_launched():
    labels = {"build": ["a", "b"], "ac": ["a", "c", "x"], "bd": ["b", "d", "y"]}
    world = World(pools={name: {"labels": given} for name, given in labels.items()})
    for pool in labels:
        world.runner(State.STARTING, pool)
    world.queue(labels=["a"], ago=9)
    world.queue(2, labels=["b"])
    assert not world.plan().launches


def test_a_host_label_picks_the_machine():
    mini = {"backend": "kubernetes", "ceiling": 2, "labels": ["mini"]}
    world = World(hosts={"mini": mini})
    world.queue(labels=["build", "mini"])
    assert [launch.host for launch in world.plan().launches] == ["mini"]


def test_a_job_whose_runner_went_to_another_job_gets_a_new_one():
    world = World()
    first, second = world.queue(), world.queue()
    world.jobs[second.id] = replace(second, status=Status.IN_PROGRESS)
    world.runner(State.BUSY, job_id=second.id, last_job_at=world.now)
    assert len(world.plan().launches) == 1
    assert world.why(first).cause == "starting"


@pytest.mark.parametrize("state", [State.BUSY, State.GONE])
def test_a_runner_with_an_unknown_job_covers_one_until_the_next_read(state):
    world = World()
    world.queue(ago=10)
    world.runner(state, last_job_at=world.now)
    assert not world.plan().launches
    world.now += 5
    assert len(world.plan().launches) == 1


def test_a_capped_read_may_have_skipped_that_job_so_the_runner_covers_it_for_a_minute():
    world = World()
    world.certainty["web"] = Certainty.AT_LEAST
    world.queue(ago=10)
    world.runner(State.BUSY, last_job_at=world.now)
    world.now += 5
    assert not world.plan().launches
    world.now += 60
    assert len(world.plan().launches) == 1


def test_an_org_runner_covers_any_repo_of_the_organization():
    world = World(pools={"build": {"scope": "org"}})
    world.runner()
    world.queue(repo="web")
    world.queue(repo="api")
    assert [launch.target for launch in world.plan().launches] == [ORG]


def test_a_thousand_repos_can_share_their_organizations_runners():
    world = World(pools={"build": {"scope": "org"}})
    for number in range(1000):
        world.runner(State.STARTING)
        world.queue(repo=f"r{number}")
    assert world.why(world.queue()).cause == "host-limit"


@pytest.mark.parametrize(
    ("job", "cause", "words"),
    [
        ({"labels": ["ubuntu-latest"]}, "github-hosted", "GitHub's own"),
        ({"labels": []}, "unroutable", "no label"),
        ({"labels": ["${{ matrix.os }}"]}, "unroutable", "expression"),
        ({"labels": ["self-hosted", "biuld"]}, "label-mismatch", "Did you mean `build`?"),
        ({"labels": ["build", "macOS"]}, "label-mismatch", "lacks `macOS`"),
        ({"repo": "other"}, "unserved", "does not serve acme/other"),
        ({"status": Status.WAITING}, "gated", "approval"),
        ({"status": Status.PENDING}, "gated", "concurrency group"),
        ({"fork": True}, "refused", "fork"),
        ({"event": "issue_comment"}, "refused", "issue_comment"),
    ],
)
def test_a_job_that_gets_no_runner_says_why(job, cause, words):
    world = World(pools={"build": {"repos": ["Acme/Web"], "events": ["push"]}})
    why = world.why(world.queue(**job))
    assert (why.cause, world.plan().launches) == (cause, [])
    assert words in describe(why.reason)


def test_a_public_repo_is_served_only_when_allowed():
    for allowed, cause in ((False, "refused"), (True, "starting")):
        world = World(pools={"build": {"allow_public": allowed}})
        world.repo(private=False)
        assert world.why(world.queue()).cause == cause


def test_a_job_waits_until_its_run_is_known_unless_any_run_would_do():
    for allow_forks, cause in ((False, "unknown"), (True, "starting")):
        world = World(pools={"build": {"allow_forks": allow_forks}})
        job = world.queue()
        world.runs.clear()
        assert world.why(job).cause == cause


def test_a_group_that_refuses_public_repos_is_named_and_nothing_starts():
    world = World(pools={"build": {"scope": "org", "allow_public": True}})
    world.repo(private=False)
    why = world.why(world.queue())
    assert why.cause == "refused"
    assert "Allow public repositories" in next_step(why.reason)


def test_an_org_pool_starts_nothing_in_a_group_wider_than_its_repos():
    world = World(pools={"build": {"scope": "org", "repos": ["acme/web"]}})
    world.repo("payroll")
    job = world.queue()
    assert "also admits acme/payroll" in describe(world.why(job).reason)
    world.group = RunnerGroup(2, "Web", False, frozenset({job.repo_id}))
    assert world.why(job).cause == "starting"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"permissions": {"organization_self_hosted_runners": "read"}}, "lacks"),
        ({"suspended": True}, "suspended"),
        ({"is_org": False}, "personal account"),
    ],
)
def test_nothing_is_launched_where_the_app_cannot_register_it(change, words):
    world = World(pools={"build": {"scope": "org"}})
    world.installation = replace(world.installation, **change)
    assert words in describe(world.why(world.queue()).reason)
    assert not world.plan().launches


def test_a_dry_run_lists_its_launches_and_remembers_none():
    world = World(autoscale="dry-run")
    assert world.why(world.queue()).cause == "not-live"
    assert len(world.plan().launches) == 1
    assert world.plan().state == world.state


@pytest.mark.parametrize(
    ("label", "ago", "guess"),
    [
        ("ubuntu-22.4", 90, "ubuntu-22.04"),
        ("ubuntu-2404", 90, "ubuntu-24.04"),
        ("ubuntu-22.4", 5, None),
        ("ubuntu-28.04", 90, None),
        ("ubuntu-latest-8-cores", 90, None),
    ],
)
def test_an_odd_image_name_is_a_probable_typo_once_it_has_waited(label, ago, guess):
    world = World()
    why = world.why(world.queue(labels=[label], ago=ago))
    assert why.cause == ("label-mismatch" if guess else "github-hosted")
    assert why.reason.values.get("guess") == guess


@pytest.mark.parametrize(
    ("online", "cause", "words"), [(True, "pool-limit", "busy"), (False, "runner-down", "offline")]
)
def test_a_fitting_runner_that_is_not_ours_is_named(online, cause, words):
    world = World()
    theirs = ForeignRunner("old-mac", ("self-hosted", "xcode"), online, busy=online)
    world.extra["foreign_runners"] = {world.target(): [theirs]}
    why = world.why(world.queue(labels=["xcode"]))
    assert why.cause == cause
    assert f"old-mac fits, but is {words}" in describe(why.reason)


@pytest.mark.parametrize("pool", [{"repos": ["acme/web"]}, {"scope": "org"}])
def test_what_holds_for_one_repo_is_not_taken_for_the_next(pool):
    world = World(pools={"build": pool})
    served, other = world.queue(), world.queue(repo="api")
    world.group = RunnerGroup(2, "Web", False, frozenset({served.repo_id}))
    assert [world.why(job).cause == "starting" for job in (served, other)] == [True, False]
