"""The public queue gives a refusal's reason, and no name of a pool or a setting."""

from app.model.directory import Repo, RepoDirectory
from app.planner.routing.trust import ForkRefusal
from app.status import public
from app.status.wording import SENTENCES
from app.store.overview import RefusedJob
from tests.planner.world import World


def test_each_reason_with_public_words_is_one_that_the_planner_gives():
    assert set(ForkRefusal) <= public._REASONS.keys() <= SENTENCES.keys()


def test_a_refused_job_is_told_which_rule_refused_it():
    world = World(pools={"build": {"allow_public": True, "events": ["push"]}})
    world.repo(private=False)
    fork, manual = world.queue(fork=True), world.queue(event="workflow_dispatch")
    assert public.public_words(world.why(fork)).startswith("It comes from a fork")
    assert "the event that triggered it" in public.public_words(world.why(manual))


def test_the_guards_refusal_is_shown_only_for_a_public_repo():
    repos = {1: Repo(1, "acme/site", 9, private=False), 2: Repo(2, "acme/web", 9)}
    words = "it comes from a fork, and this pool does not set `allow_forks`"
    jobs = [RefusedJob(id, 7, id, "test", words) for id in repos]
    (shown,) = public.public_refusals(jobs, RepoDirectory({}, repos))
    assert shown.repo == "acme/site"
    assert shown.why == "A runner refused it, since it comes from a fork. No step ran."
