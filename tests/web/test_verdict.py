from dataclasses import replace

import pytest

from app.model.directory import Certainty
from app.model.host import Reading
from app.model.reason import because
from app.planner.result import Cause, Wait
from app.web.verdict import CAUSES, Situation, Verdict, verdict
from app.web.views.fleet import FailingLaunch, HostView
from app.web.views.jobs import Waiting

NOW = 10_000.0
HOST = HostView("mini", "process", "ready", None, 0, 2, 0, 32, False, (), NOW, Reading())


def waiting(cause, jobs=1, age=5):
    return {cause: Waiting(jobs, NOW - age, Wait(cause, because("no-pool", repo="acme/web")))}


def test_a_quiet_fleet_is_well_and_asks_for_nothing():
    assert verdict(Situation(NOW, hosts=[HOST])) == Verdict(
        "ok", "All is well: no job needs a runner."
    )


def test_running_and_starting_jobs_are_counted():
    found = verdict(Situation(NOW, running=3, waiting=waiting(Cause.STARTING)))
    assert found.sentence == "All is well: 3 jobs are running and 1 job is about to start."


def test_every_cause_has_words():
    assert set(CAUSES) == set(Cause)


@pytest.mark.parametrize(
    ("cause", "age", "level"),
    [
        (Cause.GITHUB_HOSTED, 9000, "ok"),
        (Cause.GATED, 9000, "ok"),
        (Cause.HOST_LIMIT, 30, "busy"),
        (Cause.HOST_LIMIT, 900, "warn"),
        (Cause.PACING, 900, "busy"),
        (Cause.LABEL_MISMATCH, 5, "busy"),
        (Cause.LABEL_MISMATCH, 90, "warn"),
        (Cause.NOT_LIVE, 1, "warn"),
        (Cause.RUNNER_DOWN, 1, "bad"),
    ],
)
def test_a_wait_alarms_only_when_it_needs_a_person(cause, age, level):
    assert verdict(Situation(NOW, waiting=waiting(cause, age=age))).level == level


def test_the_worst_wait_wins_over_the_largest_and_brings_its_next_step():
    both = waiting(Cause.HOST_LIMIT, jobs=500) | waiting(Cause.RUNNER_DOWN, jobs=2)
    assert verdict(Situation(NOW, waiting=both)) == Verdict(
        "bad",
        "2 jobs are waiting for a runner that is down.",
        "Add a pool for it.",
        "/queue?cause=runner-down",
    )


def test_an_outage_at_github_is_named_before_the_launches_that_it_fails():
    outage = Verdict("bad", "GitHub cannot be read.")
    failing = FailingLaunch("ci", "mini", 3, NOW, NOW, "exit 1", "")
    assert verdict(Situation(NOW, github=[outage], failing=[failing])) == outage


def test_a_host_that_is_down_is_named_before_the_waits_that_it_causes():
    down = replace(HOST, state="down", detail="connection refused")
    found = verdict(Situation(NOW, hosts=[down], waiting=waiting(Cause.HOST_DOWN)))
    assert found.sentence == "Host mini is down."
    assert found.next_step.endswith("connection refused.")


@pytest.mark.parametrize(
    ("facts", "level", "words"),
    [
        ({"stalled": ["poller"]}, "bad", "poller"),
        ({"failing": [FailingLaunch("ci", "mini", 3, NOW, NOW, "exit 1", "")]}, "bad", "pool ci"),
        ({"github": [Verdict("bad", "GitHub is down.", "Wait.")]}, "bad", "GitHub"),
        ({"has_app": False, "has_pools": False}, "warn", "not connected"),
        ({"has_pools": False}, "warn", "no pool"),
        ({"problems": ["The config file was not loaded."]}, "warn", "as configured"),
        ({"hosts": [replace(HOST, state="blocked", refusals=("no disk",))]}, "warn", "mini"),
        ({"autoscale": "dry-run"}, "warn", "dry run"),
        ({"certainty": Certainty.AT_LEAST}, "busy", "partly known"),
        ({"certainty": Certainty.UNKNOWN}, "busy", "partly known"),
    ],
)
def test_an_empty_queue_does_not_hide_trouble(facts, level, words):
    found = verdict(Situation(NOW, **facts))
    assert found.level == level
    assert words in found.sentence
    assert found.next_step


def test_adopted_runners_need_neither_a_pool_nor_live_autoscaling():
    adopted = Situation(NOW, autoscale="dry-run", has_pools=False, has_runners=True)
    assert verdict(adopted).level == "ok"
