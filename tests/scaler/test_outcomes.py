"""Worked examples of how the outcome of a step changes a runner's row."""

import pytest

from app.model.decision import Verb
from app.model.directory import Target
from app.model.reason import because
from app.model.runner import Presence, State, Step, StepFailure, Wanted
from app.model.spec import Lifecycle, Renewal
from app.scaler.runners.outcomes import Outcome, after_step
from tests.scaler.examples import (
    EARLIER,
    NOW,
    adopted,
    changes,
    entered,
    ephemeral,
    noted,
    persistent,
    spec,
)

ERROR = because("error", error="It failed.")


def effect(runner, step, **outcome):
    return changes(runner, after_step(runner, step, Outcome(**outcome), NOW))


def test_a_restart_keeps_the_target_that_a_reinstall_gave_the_runner_meanwhile():
    before, after = Target("org", 1), Target("org", 77)
    runner = persistent(State.OFFLINE, spec=spec(Lifecycle.PERSISTENT, target=after))
    used = spec(Lifecycle.PERSISTENT, target=before, env_hash="new")
    kept = spec(Lifecycle.PERSISTENT, target=after, env_hash="new")
    assert effect(runner, Step.RESTART, spec=used)["spec"] == kept


def test_a_restart_forgets_the_earlier_listener():
    runner = persistent(State.OFFLINE, outdated=Renewal.RESTART, jobs_seen=3, crash=ERROR)
    fresh = {"outdated": None, "jobs_seen": 0, "crash": None}
    assert effect(runner, Step.RESTART) == fresh | entered(State.STARTING) | noted("did-restart")


def test_a_launch_records_the_registration_and_then_the_start():
    runner = ephemeral(State.REGISTERING, github_id=None, presence=None)
    assert effect(runner, Step.REGISTER, github_id=9) == {"github_id": 9}
    offline = {"presence": Presence.OFFLINE, "presence_since": NOW}
    assert effect(runner, Step.START) == offline | entered(State.STARTING) | noted("did-start")


@pytest.mark.parametrize("declined", [True, False])
def test_a_failed_registration_is_known_to_be_absent_only_if_github_declined_it(declined):
    runner = ephemeral(State.REGISTERING, presence=None)
    after = after_step(runner, Step.REGISTER, Outcome(ERROR, declined), NOW)
    expected = (Presence.ABSENT, NOW) if declined else (None, EARLIER)
    assert (after.presence, after.presence_since) == expected
    assert after.failures[Step.REGISTER].reason == ERROR


def test_a_stop_that_works_clears_its_earlier_failure():
    runner = persistent(failures={Step.HALT: StepFailure(ERROR, 1, EARLIER)})
    halted = entered(State.OFFLINE) | noted("did-halt")
    assert effect(runner, Step.HALT) == halted | {"failures": {}}
    removed = entered(State.GONE) | noted("did-remove")
    assert effect(ephemeral(), Step.REMOVE) == removed | {"cleaned": True}


def test_labels_that_a_person_added_are_stored_before_they_are_taken_off():
    assert effect(persistent(), Step.UNLABEL, extra_labels=("gpu",)) == {"extra_labels": ("gpu",)}


def test_a_runner_counts_as_hung_only_if_github_confirms_that_its_job_is_over():
    runner, over = persistent(State.BUSY, job_ended_at=EARLIER), {"job_is_over": True}
    assert effect(runner, Step.CONFIRM, skipped=True) == {"job_ended_at": NOW}
    restarted = {"wanted": Wanted.RESTARTED, **noted("hung", Verb.RESTART)}
    assert effect(runner, Step.CONFIRM) == over | restarted
    drained = persistent(State.BUSY, job_ended_at=EARLIER, wanted=Wanted.DRAINED)
    assert effect(drained, Step.CONFIRM) == over | noted("hung")


def test_a_runner_that_moved_on_while_github_was_asked_is_not_hung():
    assert effect(persistent(State.BUSY), Step.CONFIRM) == {}
    assert effect(persistent(job_ended_at=EARLIER), Step.CONFIRM) == {}


@pytest.mark.parametrize(
    ("step", "error", "wanted"),
    [
        (Step.HALT, None, Wanted.REMOVED),
        (Step.HALT, ERROR, Wanted.RUNNING),
        (Step.DEREGISTER, None, Wanted.RUNNING),
        (Step.DEREGISTER, ERROR, Wanted.RUNNING),
    ],
)
def test_a_request_about_an_adopted_runner_is_never_retried(step, error, wanted):
    after = after_step(adopted(wanted=Wanted.KILLED), step, Outcome(error), NOW)
    assert (after.wanted, after.failures) == (wanted, {})
