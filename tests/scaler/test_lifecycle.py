from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.backends.base import Instance, Phase
from app.model.directory import Target
from app.model.job import Job, Status
from app.model.runner import Kind, Runner, State
from app.scaler.backoffs import Backoffs
from app.scaler.lifecycle import Sight, Step, advance

RUNNER = Runner("r", Kind.EPHEMERAL, "build", "local", Target("repo", 1), (), State.IDLE, 0, 0)
JOB = Job(7, 1, 1, "test", (), Status.IN_PROGRESS, 0, started_at=5, runner_name="r")
LISTENING = Instance("r", Phase.LISTENING)


def exited(code, **fields):
    return Instance("r", Phase.EXITED, exit_code=code, **fields)


@given(
    st.builds(
        replace,
        st.just(RUNNER),
        kind=st.sampled_from([Kind.EPHEMERAL, Kind.PERSISTENT]),
        state=st.sampled_from(State),
        leaving=st.booleans(),
    ),
    st.sampled_from([(Phase.WORKING, None), (Phase.LISTENING, JOB), (Phase.STARTING, JOB)]),
    st.booleans(),
)
def test_a_runner_with_a_job_is_left_alone_whatever_else_is_true(runner, witness, paused):
    phase, job = witness
    outcome = advance(runner, Sight(10**6, Instance("r", phase), job, paused, outdated=True))
    assert (outcome.runner.state, outcome.step) == (State.BUSY, None)


def test_a_runner_that_never_listens_is_retired_at_its_deadline():
    starting, stuck = replace(RUNNER, state=State.STARTING), Instance("r", Phase.STARTING)
    assert advance(starting, Sight(299, stuck)).step is None
    outcome = advance(starting, Sight(300, stuck))
    assert outcome.step is Step.RETIRE
    assert outcome.failure == "The runner was not listening after 5m."


@pytest.mark.parametrize(
    ("after", "instance", "step", "failure"),
    [
        (1, exited(0, took_job=True), Step.TIDY, None),
        (1, exited(137, took_job=True), Step.CLEAN, None),
        (200, exited(0), Step.CLEAN, None),
        (1, exited(0), Step.CLEAN, "exited with code 0 before taking a job"),
        (1, exited(1, output="Connected\nNo ICU found"), Step.CLEAN, "It said: No ICU found"),
        (200, exited(7), Step.CLEAN, "deprecated"),
    ],
)
def test_an_exit_is_judged_by_more_than_its_code(after, instance, step, failure):
    outcome = advance(RUNNER, Sight(after, instance))
    assert (outcome.runner.state, outcome.step) == (State.GONE, step)
    assert failure in outcome.failure if failure else outcome.failure is None


@pytest.mark.parametrize(("paused", "step"), [(False, Step.RESTART), (True, None)])
def test_a_persistent_runner_restarts_after_an_update_unless_drained(paused, step):
    outcome = advance(replace(RUNNER, kind=Kind.PERSISTENT), Sight(1, exited(3), paused=paused))
    assert (outcome.runner.state, outcome.step, outcome.failure) == (State.OFFLINE, step, None)


@pytest.mark.parametrize("state", [State.BUSY, State.GONE])
def test_a_runner_that_its_host_no_longer_shows_stays_registered_during_its_job(state):
    runner, done = replace(RUNNER, state=state), replace(JOB, status=Status.COMPLETED)
    assert [advance(runner, Sight(9, None, job)).step for job in (JOB, done)] == [None, Step.CLEAN]


@pytest.mark.parametrize("state", [State.IDLE, State.BUSY, State.OFFLINE, State.UNREGISTERED])
@pytest.mark.parametrize("instance", [LISTENING, exited(0), exited(1), exited(None)])
def test_a_persistent_runner_is_removed_only_when_it_is_to_leave(state, instance):
    runner = replace(RUNNER, kind=Kind.PERSISTENT, state=state)
    assert advance(runner, Sight(9, instance)).step in (None, Step.RESTART)
    assert advance(replace(runner, leaving=True), Sight(9, instance)).step in (
        Step.RETIRE,
        Step.CLEAN,
    )


def test_a_persistent_runner_that_its_host_has_forgotten_is_started_again():
    assert advance(replace(RUNNER, kind=Kind.PERSISTENT), Sight(9, None)).step is Step.RESTART


def test_a_persistent_runners_earlier_job_is_not_taken_for_its_new_one():
    earlier = replace(JOB, status=Status.COMPLETED)
    runner = replace(RUNNER, kind=Kind.PERSISTENT, job_id=earlier.id)
    assert advance(runner, Sight(99, Instance("r", Phase.WORKING), earlier)).runner.job_id is None


def test_a_crash_loop_pauses_longer_each_time_but_never_for_good():
    backoffs, now, tries = Backoffs(), 0, []
    while now < 86400:
        tries.append(now)
        backoffs.host_failed(RUNNER, now, "crashed")
        now = backoffs.current["build", "local"].until
    assert sum(at <= 30 for at in tries) == 5
    assert tries[-1] - tries[-2] == 300


@pytest.mark.parametrize(("launched_at", "paused"), [(9, True), (10, False)])
def test_a_pause_ends_when_a_runner_no_older_than_the_failed_one_works(launched_at, paused):
    backoffs = Backoffs()
    backoffs.host_failed(replace(RUNNER, created_at=10), 12, "crashed")
    backoffs.host_worked(replace(RUNNER, created_at=launched_at))
    assert bool(backoffs.current) == paused
