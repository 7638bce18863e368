"""Worked examples of how the settings, GitHub, a host and a job change a runner's row."""

from dataclasses import replace

import pytest

from app.model.decision import Verb
from app.model.directory import Target
from app.model.instance import Ending, Phase
from app.model.reason import because
from app.model.runner import (
    PROVEN_AFTER,
    Event,
    Labelling,
    Presence,
    State,
    Step,
    StepFailure,
    Wanted,
    pause_after,
)
from app.model.spec import Lifecycle, Renewal, Trust
from app.scaler.runners.observe import OFFLINE_LIMIT, START_SLACK, has_run_there, observe
from tests.scaler.examples import (
    EARLIER,
    LISTENING,
    NOT_LISTED,
    NOW,
    WORKING,
    adopted,
    changes,
    entered,
    ephemeral,
    job,
    listed,
    noted,
    persistent,
    seen,
    shown,
    spec,
)

REMOVED = {"wanted": Wanted.REMOVED, **entered(State.RETIRING)}
ABSENT = {"presence": Presence.ABSENT, "presence_since": NOW}
TOOK_JOB = noted("took-job", job="test", id=7)
CRASHED = {Step.START: StepFailure(because("ended-early"), 1, EARLIER)}


def effect(runner, instance=LISTENING, **facts):
    return changes(runner, observe(runner, seen(runner, instance, **facts)))


def failed(step, reason, output=""):
    failures = {step: StepFailure(reason, 1, NOW + pause_after(1), output)}
    return {"failures": failures, "events": (Event(NOW, reason, Verb.FAIL),)}


def exited(code, **details):
    return shown(Phase.EXITED, exit_code=code, **details)


def test_an_idle_ephemeral_runner_is_removed_with_the_reason_that_the_settings_give():
    no_place = noted("no-place", Verb.RETIRE, pool="pool", host="host")
    assert effect(ephemeral(), desired=None) == REMOVED | no_place | {"paused": True}
    drained = noted("host-drained", Verb.RETIRE, host="host")
    assert effect(ephemeral(), host_is_drained=True) == REMOVED | drained | {"paused": True}
    changed = noted("settings-changed", Verb.RETIRE, pool="pool") | {"outdated": Renewal.RESTART}
    assert (
        effect(ephemeral(), desired=spec(Lifecycle.EPHEMERAL, env_hash="new")) == REMOVED | changed
    )


def test_the_settings_do_not_retire_a_runner_that_is_ending_anyway():
    assert effect(ephemeral(State.BUSY), WORKING, desired=None) == {"paused": True}
    assert effect(ephemeral(State.RETIRING, wanted=Wanted.KILLED), desired=None) == {"paused": True}


def test_a_persistent_runner_is_given_up_only_while_autoscale_is_live():
    other = spec(Lifecycle.EPHEMERAL)
    assert effect(persistent(), desired=other)["wanted"] is Wanted.REMOVED
    outdated = {"outdated": Renewal.REPLACE}
    assert effect(persistent(), desired=other, autoscale_is_live=False) == outdated


@pytest.mark.parametrize("live", [True, False])
def test_a_runner_whose_trust_has_changed_is_paused_if_it_cannot_be_replaced(live):
    desired = spec(Lifecycle.PERSISTENT, trust=Trust(allow_forks=True))
    assert (
        effect(persistent(), desired=desired, autoscale_is_live=live).get("paused", False) != live
    )


def test_a_listing_gives_a_runner_its_id_its_target_and_the_labels_that_a_person_added():
    moved = Target("repo", 2)
    assert effect(persistent(), listing=listed("Build", "gpu", target=moved)) == {
        "github_id": 6,
        "spec": spec(Lifecycle.PERSISTENT, target=moved),
        "extra_labels": ("gpu",),
    }
    assert effect(persistent(), listing=listed())["labelling"] is Labelling.UNSURE
    assert effect(adopted(), listing=listed("mac"))["spec"] == spec(
        Lifecycle.ADOPTED, labels=("mac",)
    )


def test_a_runner_that_listens_while_github_has_it_offline_is_restarted_if_it_is_ours():
    offline = {"presence": Presence.OFFLINE, "presence_since": NOW - OFFLINE_LIMIT, "github_id": 6}
    listing = listed("build", status="offline")
    restarted = {"wanted": Wanted.RESTARTED, **noted("seen-offline", Verb.RESTART)}
    assert effect(persistent(**offline), listing=listing) == restarted
    assert effect(adopted(**offline), listing=listing) == entered(State.OFFLINE)


@pytest.mark.parametrize("instance", [LISTENING, None])
def test_a_persistent_runner_that_github_has_forgotten_keeps_its_folder(instance):
    told = ABSENT | entered(State.UNREGISTERED) | noted("unregistered", Verb.FAIL)
    assert effect(persistent(), instance, listing=NOT_LISTED) == told
    assert effect(persistent(State.UNREGISTERED, presence=Presence.ABSENT), instance) == {}


def test_an_ephemeral_runner_that_github_has_forgotten_is_removed():
    vanished = noted("registration-vanished", Verb.RETIRE)
    assert effect(ephemeral(), listing=NOT_LISTED) == ABSENT | REMOVED | vanished


def test_a_launch_that_this_daemon_cannot_finish_is_called_off_once_the_host_has_answered():
    launching = ephemeral(State.REGISTERING)
    assert effect(launching, None, looked=False) == effect(launching, None, may_launch=True) == {}
    assert effect(launching, None) == entered(State.GONE) | noted("called-off", Verb.RETIRE)
    assert effect(replace(launching, wanted=Wanted.REMOVED), None) == entered(State.GONE)
    assert effect(launching, shown(Phase.STARTING)) == entered(State.STARTING)


@pytest.mark.parametrize("problem", [None, "No node fits."])
def test_a_runner_that_never_listens_is_a_failed_start(problem):
    runner, instance = persistent(State.STARTING), shown(Phase.STARTING, problem=problem)
    timeout = NOW - EARLIER
    reason = because("never-listened", seconds=timeout)
    reason = because("with-problem", what=reason, problem=problem) if problem else reason
    expected = failed(Step.START, reason) | {"wanted": Wanted.RESTARTED}
    assert effect(runner, instance, start_timeout=timeout) == expected
    assert effect(runner, instance, start_timeout=timeout + 1) == {}
    assert effect(replace(runner, wanted=Wanted.DRAINED), instance, start_timeout=timeout) == {}


def test_a_failed_start_is_forgiven_once_the_runner_has_listened_for_a_while_or_taken_a_job():
    fresh = persistent(failures=CRASHED, state_since=NOW - PROVEN_AFTER + 1)
    assert effect(fresh) == {}
    assert effect(fresh, WORKING) == {"failures": {}, "last_job_at": NOW, **entered(State.BUSY)}
    assert effect(persistent(failures=CRASHED)) == {"failures": {}}


def test_a_runner_that_was_given_up_but_runs_after_all_is_removed_in_order():
    assert effect(ephemeral(State.GONE, cleaned=True)) == REMOVED | {"cleaned": False}


def test_a_job_too_short_to_be_seen_still_clears_all_trace_of_the_one_before():
    before = {"job_id": 6, "job_ended_at": EARLIER, "job_is_over": True, "stalls": 2}
    runner = persistent(State.BUSY, last_job_at=EARLIER, jobs_seen=1, **before)
    cleared = {"job_id": None, "job_ended_at": None, "job_is_over": False, "stalls": 0}
    counted = {"jobs_seen": 2, "last_job_at": NOW, **entered(State.IDLE)}
    assert effect(runner, replace(LISTENING, jobs=2)) == cleared | counted
    assert effect(persistent(jobs_seen=1)) == {"jobs_seen": 0}


def test_an_ephemeral_runner_is_busy_until_it_exits_after_its_job():
    finishing = replace(LISTENING, took_job=True)
    assert effect(ephemeral(), finishing) == {"last_job_at": NOW, **entered(State.BUSY)}
    assert effect(persistent(), finishing) == {}


def test_a_job_calls_off_a_retirement_unless_the_runner_is_deregistered_already():
    assert effect(ephemeral(wanted=Wanted.RETIRED), WORKING)["wanted"] is Wanted.RUNNING
    assert "wanted" not in effect(ephemeral(wanted=Wanted.REMOVED), WORKING)
    assert "wanted" not in effect(
        ephemeral(wanted=Wanted.RETIRED, presence=Presence.ABSENT), WORKING
    )


def test_a_job_that_github_shows_again_is_no_longer_taken_for_ended():
    runner = persistent(State.BUSY, job_id=7, job_ended_at=EARLIER, job_is_over=True)
    expected = TOOK_JOB | {"job_ended_at": None, "job_is_over": False}
    assert effect(runner, WORKING, job=job()) == expected


@pytest.mark.parametrize(
    ("runner", "lead", "is_paired"),
    [(persistent, START_SLACK, True), (persistent, START_SLACK + 1, False), (ephemeral, 500, True)],
)
def test_a_finished_job_is_paired_with_a_runner_unless_it_may_be_an_earlier_one(
    runner, lead, is_paired
):
    finished = job(started_at=EARLIER - lead)
    paired = TOOK_JOB | {"job_id": 7, "job_ended_at": NOW} if is_paired else {}
    assert effect(runner(State.BUSY, last_job_at=EARLIER), WORKING, finished_job=finished) == paired


def test_a_job_that_a_later_full_poll_does_not_find_has_ended():
    runner, late = ephemeral(State.BUSY, last_job_at=EARLIER), EARLIER + START_SLACK
    assert effect(runner, WORKING, jobs_read_at=late) == {}
    assert effect(runner, WORKING, jobs_read_at=late + 1) == {"job_ended_at": NOW}
    assert effect(ephemeral(), jobs_read_at=NOW) == {}


def test_an_ephemeral_runner_that_ends_its_job_in_order_needs_no_deregistration():
    done = exited(0, took_job=True)
    gone = ABSENT | entered(State.GONE) | noted("exited", exit_code=0)
    assert effect(ephemeral(State.BUSY, last_job_at=EARLIER), done) == gone
    assert effect(ephemeral(State.STARTING), done) == gone | {"last_job_at": NOW}


def test_a_crash_is_remembered_until_github_names_the_job_that_it_ended():
    runner, crash = ephemeral(State.BUSY, last_job_at=EARLIER), because("exited", exit_code=1)
    dead = exited(1, took_job=True)
    remembered = entered(State.GONE) | {"crash": crash, "events": (Event(NOW, crash),)}
    assert effect(runner, dead) == remembered
    death = noted("died-in-job", Verb.FAIL, what=crash, id=7)
    assert effect(replace(runner, job_id=7), dead, job=job()) == entered(State.GONE) | death


def test_a_runner_that_stops_after_it_has_worked_is_not_a_failed_start():
    reason = because(Ending.REBOOT, what=because("ended"))
    ended = entered(State.OFFLINE) | {"crash": reason, "events": (Event(NOW, reason),)}
    instance = exited(None, ending=Ending.REBOOT)
    assert effect(persistent(), instance) == ended
    assert effect(persistent(State.STARTING, wanted=Wanted.DRAINED), instance) == ended


def last_words(what, words):
    return because("with-last-words", what=what, words=words)


@pytest.mark.parametrize(
    ("instance", "reason"),
    [
        (exited(None), because("ended-early")),
        (exited(7), because("deprecated")),
        (exited(2, output="a\nb\nc\n"), last_words(because("exited-early", exit_code=2), "c")),
        (exited(None, output="x" * 999), last_words(because("ended-early"), "x" * 300)),
        (exited(None, output="a", problem="Why."), last_words(because("ended-early"), "Why.")),
    ],
)
def test_a_failed_start_keeps_the_runners_last_words(instance, reason):
    expected = entered(State.GONE) | failed(Step.START, reason, instance.output)
    assert effect(ephemeral(State.STARTING), instance, host_seen_since=EARLIER) == expected


def test_a_runner_is_removed_only_if_its_successor_has_started():
    runner = persistent(State.OFFLINE, successor="next")
    assert effect(runner, None, successor=persistent(State.REGISTERING)) == {}
    replaced = {"wanted": Wanted.REMOVED, **noted("replaced", Verb.RETIRE, runner="next")}
    assert effect(runner, None, successor=persistent()) == {"successor": None} | replaced
    failure = failed(Step.REPLACE, because("successor-failed", runner="next"))
    assert effect(runner, None) == {"successor": None} | failure


@pytest.mark.parametrize(
    ("instance", "presence", "state"),
    [
        (LISTENING, None, State.IDLE),
        (exited(1), Presence.ONLINE, State.OFFLINE),
        (LISTENING, Presence.ABSENT, State.UNREGISTERED),
    ],
)
def test_an_adopted_runner_follows_its_host_and_never_counts_as_failed(instance, presence, state):
    assert effect(adopted(State.BUSY, presence=presence), instance, desired=None) == entered(state)


def test_a_hosts_bare_record_of_a_runner_does_not_prove_that_it_ran_there():
    assert has_run_there(LISTENING) and has_run_there(exited(0))
    assert not has_run_there(exited(None)) and not has_run_there(None)
