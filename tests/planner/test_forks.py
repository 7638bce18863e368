import pytest
from pydantic import ValidationError

from app.github.errors import MissingPermission
from app.model.directory import ForkPolicy
from app.model.spec import Renewal
from app.planner.spec import desired_spec
from app.status.wording import explain
from tests.planner.world import World

STRICT, WEAK = ForkPolicy(True, 0), ForkPolicy(False, 0, "first_time_contributors")
UNREADABLE = ForkPolicy(False, 0, error=MissingPermission("Forbidden.").report(0))
LINK = "https://github.com/acme/web/settings/actions"


def public(allow_forks, policy=None):
    world = World(pools={"build": {"allow_public": True, "allow_forks": allow_forks}})
    repo = world.repo(private=False)
    world.extra["fork_policies"] = {repo.id: policy} if policy else {}
    return world


@pytest.mark.parametrize(
    ("policy", "event", "cause", "words"),
    [
        (STRICT, "pull_request", "starting", ""),
        (None, "pull_request", "unknown", "has not been read yet"),
        (WEAK, "pull_request", "refused", f'all external contributors" at {LINK}'),
        (UNREADABLE, "pull_request", "refused", LINK),
        (STRICT, "pull_request_target", "refused", "asks for no approval"),
        (STRICT, "workflow_run", "refused", "cannot tell"),
    ],
)
def test_approved_serves_only_what_a_maintainer_had_to_approve(policy, event, cause, words):
    world = public("approved", policy)
    why = world.why(world.queue(fork=True, event=event))
    assert why.cause == cause
    assert words in explain(why.reason)
    assert world.why(world.queue()).cause == "starting"


def test_approved_waits_for_the_run_to_be_read():
    world = public("approved", STRICT)
    job = world.queue()
    world.runs.clear()
    assert world.why(job).cause == "unknown"


def test_a_run_of_unknown_origin_gets_no_advice_to_widen_trust():
    world = public(False)
    said = explain(world.why(world.queue(fork=True, event="workflow_run")).reason)
    assert "cannot tell" in said
    assert "allow_forks" not in said


def test_a_push_behind_refused_forks_says_that_they_take_its_runners():
    world = public(False)
    early = world.queue(ago=90)
    world.queue(3, fork=True, event="pull_request", ago=60)
    said = explain(world.why(world.queue()).reason)
    assert "3 jobs from forks ahead of it" in said
    assert "require approval" in said
    assert "forks" not in explain(world.why(early).reason)


def test_a_runner_does_not_outlive_a_weakened_policy_but_outlasts_an_unread_one():
    world = public("approved")
    runner, snapshot, id = world.runner(), world.snapshot(), world.repo().id

    def desired(policies):
        host, directory = snapshot.hosts["local"], snapshot.directory
        return desired_spec(runner, world.settings, host, directory, policies)

    runner = world.runner(spec=desired({id: STRICT}))
    assert runner.spec.trust.approved_repos == (id,)
    assert runner.spec.renewal_for(desired({})) is None
    assert runner.spec.renewal_for(desired({id: WEAK})) is Renewal.RESTART


@pytest.mark.parametrize(
    ("typed", "read"), [("Approved", "approved"), ("true", True), ("no", False)]
)
def test_allow_forks_is_read_as_typed(typed, read):
    assert public(typed).settings.pools["build"].allow_forks == read


def test_a_mistyped_allow_forks_names_the_choices():
    with pytest.raises(ValidationError, match='false, "approved" or true'):
        public("approve")


@pytest.mark.parametrize(
    "repos", [["acme/*", "!acme/old*"], ["!ACME/old-site", "*"], ["!*/old-site"]]
)
def test_an_exclusion_wins_wherever_it_stands(repos):
    world = World(pools={"build": {"repos": repos}})
    cause, reason, *_ = world.why(world.queue(repo="old-site"))
    assert cause == "unserved" and next(r for r in repos if "!" in r).lower() in explain(reason)
    assert world.why(world.queue(repo="web")).cause == "starting"


def test_a_rename_does_not_undo_an_exclusion():
    world = World(pools={"build": {"repos": ["!acme/old"]}})
    job = world.queue(repo="new")
    world.former_names["acme/old"] = job.repo_id
    assert "a name that it had before" in explain(world.why(job).reason)
