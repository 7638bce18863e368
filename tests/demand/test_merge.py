"""The rule by which a report from GitHub changes a stored job or run."""

import math
from dataclasses import replace

import pytest

from app.model.job import Feed, Job, Run, Status
from app.model.merge import (
    REST_LAG,
    Presumed,
    Recheck,
    is_stale,
    merge_job,
    merge_run,
    presume,
    recheck_after,
)

HOUR, DAY, NOW = 3600, 86400, 900.0
# How long after the stored row's last change a read began. A webhook may be of any age.
WEBHOOK, EARLY, FRESH, SETTLED = -math.inf, -0.5, 0.0, REST_LAG

RUN = Run(7, 1, "push", from_fork=False, updated_at=50.0)
ENDED_RUN = replace(RUN, status=Status.COMPLETED)
QUEUED = Job(1, 1, RUN.id, "build", ("linux",), Status.QUEUED, queued_at=100.0)
WAITING = replace(QUEUED, status=Status.WAITING)
RUNNING = replace(QUEUED, status=Status.IN_PROGRESS, started_at=200.0, runner_name="one")
DONE = replace(RUNNING, status=Status.COMPLETED, conclusion="success", completed_at=300.0)
RUN_ENDED, EXPIRED, UNREACHABLE = (presume(RUNNING, why, 400.0) for why in Presumed)


def merged(stored, seen, lead=WEBHOOK, proven=False, run=None):
    return merge_job(stored, seen, run, lead, proven, NOW)


@pytest.mark.parametrize("proven", [False, True])
@pytest.mark.parametrize(("lead", "from_fork"), [(WEBHOOK, True), (EARLY, True), (FRESH, False)])
def test_only_a_read_that_began_after_the_last_change_clears_from_fork(lead, from_fork, proven):
    stored, seen = replace(RUN, from_fork=True), replace(RUN, status=Status.IN_PROGRESS)
    assert merge_run(stored, seen, lead, proven) == replace(seen, from_fork=from_fork)


@pytest.mark.parametrize("lead", [WEBHOOK, SETTLED])
def test_any_report_can_show_that_a_run_is_from_a_fork(lead):
    assert merge_run(RUN, replace(RUN, from_fork=True), lead, False).from_fork
    assert not merge_run(RUN, RUN, lead, False).from_fork


@pytest.mark.parametrize("stored", [ENDED_RUN, replace(RUN, attempt=2)])
@pytest.mark.parametrize(
    ("lead", "proven", "goes_back"),
    [(WEBHOOK, False, False), (SETTLED, False, False), (FRESH, True, False), (SETTLED, True, True)],
)
def test_a_run_goes_back_only_on_a_late_read_by_id(stored, lead, proven, goes_back):
    assert merge_run(stored, RUN, lead, proven) == (RUN if goes_back else stored)


def test_a_run_keeps_the_time_of_its_latest_update():
    assert merge_run(None, RUN, WEBHOOK, False) == RUN
    assert merge_run(RUN, replace(ENDED_RUN, updated_at=1.0), WEBHOOK, False) == ENDED_RUN
    assert merge_run(RUN, replace(RUN, updated_at=99.0), WEBHOOK, False).updated_at == 99.0


@pytest.mark.parametrize(
    ("stored", "seen", "lead", "proven", "is_taken"),
    [
        (None, QUEUED, WEBHOOK, False, True),
        (QUEUED, RUNNING, WEBHOOK, False, True),
        (RUNNING, DONE, WEBHOOK, False, True),
        # GitHub's own conclusion is final.
        (DONE, RUNNING, SETTLED, True, False),
        (DONE, replace(DONE, conclusion="failure"), SETTLED, True, False),
        # A job goes back only on a read that cannot have missed its last change.
        (RUNNING, QUEUED, WEBHOOK, False, False),
        (RUNNING, QUEUED, FRESH, True, False),
        (RUNNING, QUEUED, SETTLED, False, True),
        (QUEUED, WAITING, EARLY, True, False),
        (QUEUED, WAITING, FRESH, False, True),
        (RUNNING, UNREACHABLE, EARLY, True, False),
        (RUNNING, UNREACHABLE, FRESH, True, True),
        # Evidence overturns a conclusion that was only presumed.
        (RUN_ENDED, DONE, WEBHOOK, False, True),
        (RUN_ENDED, EXPIRED, SETTLED, True, False),
        (RUN_ENDED, RUNNING, SETTLED, False, False),
        (RUN_ENDED, RUNNING, EARLY, True, False),
        (RUN_ENDED, RUNNING, FRESH, True, True),
        (UNREACHABLE, RUNNING, WEBHOOK, False, False),
        (UNREACHABLE, RUNNING, FRESH, False, True),
        (EXPIRED, QUEUED, SETTLED, True, False),
        (EXPIRED, RUNNING, SETTLED, True, False),
        (EXPIRED, replace(RUNNING, runner_name="two"), WEBHOOK, False, True),
    ],
)
def test_a_report_is_taken_only_if_it_cannot_be_stale(stored, seen, lead, proven, is_taken):
    assert merged(stored, seen, lead, proven) == (seen if is_taken else stored)


def test_a_report_of_the_same_status_only_fills_in_what_is_missing():
    bare = replace(RUNNING, labels=(), runner_name=None, started_at=None)
    other = replace(RUNNING, labels=("mac",), runner_name="two", started_at=250.0)
    assert merged(bare, RUNNING) == merged(RUNNING, bare) == merged(RUNNING, other) == RUNNING
    assert merged(RUNNING, other, SETTLED, proven=True) == RUNNING


def test_a_job_that_moves_on_keeps_what_the_report_leaves_out():
    kept = {"run_attempt": 2, "found_by": Feed.POLL}
    bare = replace(DONE, labels=(), runner_name=None, started_at=None, queued_at=150.0)
    assert merged(replace(RUNNING, **kept), bare) == replace(DONE, **kept)
    assert merged(QUEUED, replace(RUNNING, labels=())) == RUNNING
    assert merged(QUEUED, replace(RUNNING, run_attempt=2)).run_attempt == 2


@pytest.mark.parametrize(
    ("seen", "queued_at"),
    [(QUEUED, NOW), (RUNNING, RUNNING.started_at), (replace(DONE, started_at=None), 100.0)],
)
def test_time_behind_an_approval_is_not_a_wait_for_a_runner(seen, queued_at):
    assert merged(WAITING, seen, FRESH).queued_at == queued_at


@pytest.mark.parametrize("run", [ENDED_RUN, replace(RUN, attempt=2)])
def test_an_open_job_ends_with_its_attempt_and_does_not_count_as_having_run(run):
    ended = replace(DONE, conclusion="run_ended", started_at=None, completed_at=NOW)
    assert merged(None, RUNNING, run=run) == merged(QUEUED, RUNNING, run=run) == ended
    assert merged(RUNNING, DONE, run=run) == DONE
    assert merged(UNREACHABLE, RUNNING, FRESH, run=run) == UNREACHABLE


def test_a_job_outlives_the_end_of_an_earlier_attempt():
    again = replace(QUEUED, run_attempt=2)
    assert merged(None, again, run=ENDED_RUN) == again
    assert merged(None, QUEUED, run=RUN) == QUEUED


@pytest.mark.parametrize(
    ("stored", "seen", "lead", "proven", "recheck"),
    [
        (RUN_ENDED, RUNNING, WEBHOOK, False, Recheck.RUN),
        (RUN_ENDED, RUNNING, EARLY, True, None),
        (UNREACHABLE, RUNNING, WEBHOOK, False, Recheck.JOB),
        (RUNNING, UNREACHABLE, FRESH, True, None),
        (None, QUEUED, WEBHOOK, False, None),
        (None, replace(QUEUED, labels=()), WEBHOOK, False, Recheck.JOB),
        (None, replace(QUEUED, labels=(), found_by=Feed.POLL), FRESH, False, None),
        (WAITING, QUEUED, WEBHOOK, False, Recheck.JOB),
        (WAITING, QUEUED, SETTLED, False, None),
        (QUEUED, QUEUED, WEBHOOK, False, None),
        (QUEUED, RUNNING, WEBHOOK, False, None),
    ],
)
def test_a_report_that_leaves_a_doubt_is_checked_by_id(stored, seen, lead, proven, recheck):
    assert recheck_after(stored, seen, merged(stored, seen, lead, proven), lead, proven) is recheck


@pytest.mark.parametrize(
    ("job", "run", "deadline"),
    [
        (QUEUED, None, 100 + 25 * HOUR),
        (QUEUED, replace(RUN, updated_at=500.0), 500 + 25 * HOUR),
        (RUNNING, RUN, 200 + 6 * DAY),
        (WAITING, RUN, 100 + 36 * DAY),
    ],
)
def test_a_job_expires_past_githubs_limit_once_it_has_been_known_for_an_hour(job, run, deadline):
    assert is_stale(job, run, HOUR + 1, deadline + 1)
    assert not is_stale(job, run, HOUR + 1, deadline)
    assert not is_stale(job, run, HOUR, deadline + 1)
