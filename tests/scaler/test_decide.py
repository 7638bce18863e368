"""Worked examples of which step a runner takes next, on both sides of each deadline."""

import pytest

from app.model.instance import Phase
from app.model.reason import because
from app.model.runner import (
    UNKNOWN_TARGET,
    UNLEARNED_LIMIT,
    Labelling,
    Presence,
    State,
    Step,
    StepFailure,
    Wanted,
)
from app.model.spec import Lifecycle
from app.scaler.runners.decide import DISPATCH_DELAY, LATE_REGISTRATION, RECOVERY_GRACE, reconcile
from tests.scaler.examples import (
    EARLIER,
    LISTENING,
    NOW,
    WORKING,
    adopted,
    ephemeral,
    job,
    persistent,
    seen,
    shown,
    spec,
)

DUE_OR_NOT = pytest.mark.parametrize(("early", "is_due"), [(0, True), (1, False)])


def step_of(runner, instance=LISTENING, **facts):
    return reconcile(runner, seen(runner, instance, **facts))[1]


def failure(retry_at):
    return StepFailure(because("error"), 1, retry_at)


@pytest.mark.parametrize("wanted", [Wanted.RETIRED, Wanted.REMOVED])
def test_an_idle_runner_is_deregistered_before_it_is_removed(wanted):
    assert step_of(ephemeral(wanted=wanted)) is Step.DEREGISTER


@pytest.mark.parametrize("runner", [ephemeral, persistent])
def test_only_force_removes_a_runner_that_has_a_job(runner):
    assert step_of(runner(wanted=Wanted.KILLED), WORKING, job=job()) is Step.REMOVE
    leaving = runner(wanted=Wanted.REMOVED, presence=Presence.ABSENT)
    assert step_of(leaving, WORKING) is step_of(leaving, LISTENING, job=job()) is None


@DUE_OR_NOT
def test_a_deregistered_runner_first_waits_for_a_job_that_is_on_its_way(early, is_due):
    since = NOW - DISPATCH_DELAY + early
    runner = ephemeral(wanted=Wanted.REMOVED, presence=Presence.ABSENT, presence_since=since)
    assert step_of(runner) is (Step.REMOVE if is_due else None)


@DUE_OR_NOT
def test_a_runner_whose_row_was_lost_first_waits_for_news_of_its_job(early, is_due):
    lost, since = spec(Lifecycle.EPHEMERAL, target=UNKNOWN_TARGET), NOW - RECOVERY_GRACE + early
    runner = ephemeral(wanted=Wanted.REMOVED, spec=lost, created_at=since)
    assert step_of(runner) is (Step.DEREGISTER if is_due else None)
    assert step_of(ephemeral(wanted=Wanted.REMOVED, created_at=since)) is Step.DEREGISTER


@DUE_OR_NOT
def test_github_is_asked_about_a_runner_that_stays_busy_after_its_job(early, is_due):
    runner = ephemeral(State.BUSY, job_id=7, job_ended_at=NOW - 30 + early)
    assert step_of(runner, WORKING, finish_timeout=30) is (Step.CONFIRM if is_due else None)


@DUE_OR_NOT
def test_a_failed_step_waits_for_its_retry(early, is_due):
    leaving = ephemeral(wanted=Wanted.REMOVED, failures={Step.DEREGISTER: failure(NOW + early)})
    assert step_of(leaving) is (Step.DEREGISTER if is_due else None)
    crashed = persistent(State.OFFLINE, failures={Step.START: failure(NOW + early)})
    assert step_of(crashed, None) is (Step.RESTART if is_due else None)


@pytest.mark.parametrize("looked", [True, False])
def test_a_failure_is_dropped_once_a_fresh_look_shows_that_its_step_is_needless(looked):
    runner = persistent(failures={Step.HALT: failure(NOW + 5)})
    after, _ = reconcile(runner, seen(runner, looked=looked))
    assert after.failures == ({} if looked else runner.failures)


def test_a_drained_runner_loses_its_labels_before_it_is_halted():
    runner = persistent(wanted=Wanted.DRAINED)
    after, step = reconcile(runner, seen(runner))
    assert (step, after.labelling) == (Step.UNLABEL, Labelling.UNSURE)
    assert step_of(persistent(wanted=Wanted.DRAINED, labelling=Labelling.OFF)) is Step.HALT
    assert step_of(persistent(labelling=Labelling.OFF)) is Step.RELABEL


def test_labels_are_left_alone_where_taking_them_off_would_achieve_nothing():
    assert step_of(persistent(wanted=Wanted.RETIRED)) is Step.DEREGISTER
    assert step_of(persistent(State.OFFLINE, wanted=Wanted.DRAINED), None) is None
    assert step_of(persistent(labelling=Labelling.OFF, presence=Presence.ABSENT)) is None


@pytest.mark.parametrize(
    ("presence", "step"), [(Presence.ONLINE, Step.UNLABEL), (Presence.OFFLINE, None)]
)
def test_a_runner_that_may_still_listen_on_a_removed_host_loses_its_labels(presence, step):
    assert step_of(persistent(State.OFFLINE, presence=presence), None, desired=None) is step


def test_a_runner_that_its_host_lacks_is_kept_while_github_says_that_its_job_goes_on():
    assert step_of(ephemeral(State.GONE), None, job=job()) is None
    assert step_of(ephemeral(State.GONE), shown(Phase.EXITED), job=job()) is Step.REMOVE
    assert step_of(ephemeral(State.GONE, wanted=Wanted.KILLED), None, job=job()) is Step.REMOVE
    assert step_of(ephemeral(State.GONE, cleaned=True), None, job=job()) is Step.DEREGISTER


@DUE_OR_NOT
def test_a_registration_that_may_yet_appear_is_given_time_to_do_so(early, is_due):
    gone = {"cleaned": True, "state_since": NOW - LATE_REGISTRATION + early}
    unheard_of = ephemeral(State.GONE, github_id=None, presence=None, **gone)
    assert step_of(unheard_of, None) is (Step.DEREGISTER if is_due else None)
    assert step_of(ephemeral(State.GONE, presence=None, **gone), None) is Step.DEREGISTER


@pytest.mark.parametrize(
    ("job_id", "age", "step"),
    [(7, 0, Step.FORGET), (None, UNLEARNED_LIMIT, None), (None, UNLEARNED_LIMIT + 1, Step.FORGET)],
)
def test_a_row_is_kept_for_a_while_if_its_job_is_still_unknown(job_id, age, step):
    gone = {"cleaned": True, "presence": Presence.ABSENT, "state_since": NOW - age}
    assert step_of(ephemeral(State.GONE, job_id=job_id, last_job_at=EARLIER, **gone), None) is step


def test_a_row_is_never_forgotten_before_its_host_is_clean():
    failures = {Step.REMOVE: failure(NOW + 5)}
    assert step_of(ephemeral(State.GONE, presence=Presence.ABSENT, failures=failures), None) is None


@pytest.mark.parametrize(
    ("wanted", "instance", "step"),
    [
        (Wanted.RUNNING, LISTENING, None),
        (Wanted.RUNNING, shown(Phase.EXITED), None),
        (Wanted.RUNNING, None, Step.FORGET),
        (Wanted.RETIRED, LISTENING, Step.DEREGISTER),
        (Wanted.RETIRED, WORKING, None),
        (Wanted.KILLED, WORKING, Step.HALT),
    ],
)
def test_an_adopted_runner_is_touched_only_when_a_person_asks(wanted, instance, step):
    assert step_of(adopted(wanted=wanted), instance, desired=None, host_is_drained=True) is step
