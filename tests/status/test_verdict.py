from dataclasses import replace

import pytest

from app.model.directory import Coverage, Installation, RepoDirectory
from app.model.host import HostState
from app.model.job import Job, Status
from app.model.problem import warning
from app.model.reason import because
from app.planner.result import Cause, Wait
from app.planner.snapshot import Snapshot
from app.settings import Settings
from app.status.causes import CAUSES
from app.status.figures import eta_text
from app.status.problems import problems
from app.status.queue import JobCounts, Waiting
from app.status.situation import Situation
from app.status.verdict import Verdict, verdict

NOW = 10_000.0
PERMISSIONS = {"actions": "read", "administration": "write"}
DIRECTORY = RepoDirectory({1: Installation(1, "acme", permissions=PERMISSIONS)})
SNAPSHOT = Snapshot(NOW, DIRECTORY, {"mini": HostState(heartbeat_at=NOW)})
SETTINGS = Settings.model_validate(
    {"autoscale": "live", "hosts": {"mini": {"trust_jobs": True}}, "pools": {"ci": {}}}
)


def judged(causes=None, running=0, **facts):
    situation = replace(Situation(SETTINGS, SNAPSHOT, JobCounts(causes or {}, running)), **facts)
    return verdict(situation, problems(situation))


def waiting(cause, jobs=1, age=5):
    oldest = Job(1, 1, 1, "build", ("ci",), Status.QUEUED, NOW - age)
    return {cause: Waiting(jobs, oldest, Wait(cause, because("no-pool", repo="acme/web")))}


def test_a_quiet_fleet_is_well_and_asks_for_nothing():
    assert judged() == Verdict("ok", "All is well: no job needs a runner.")


def test_running_and_starting_jobs_are_counted():
    found = judged(waiting(Cause.STARTING), running=3)
    assert found.sentence == "All is well: 3 jobs are running and 1 job is about to start."


def test_every_cause_has_words():
    assert set(CAUSES) == set(Cause)


@pytest.mark.parametrize(
    ("cause", "age", "level"),
    [
        (Cause.GITHUB_HOSTED, 9000, "ok"),
        (Cause.GATED, 9000, "ok"),
        (Cause.STARTING, 1800, "warn"),
        (Cause.HOST_LIMIT, 1799, "busy"),
        (Cause.HOST_LIMIT, 1800, "warn"),
        (Cause.HELD, 30, "busy"),
        (Cause.LABEL_MISMATCH, 5, "busy"),
        (Cause.LABEL_MISMATCH, 90, "warn"),
        (Cause.RUNNER_DOWN, 90, "bad"),
    ],
)
def test_a_wait_alarms_only_when_it_needs_a_person(cause, age, level):
    assert judged(waiting(cause, age=age)).level == level


def test_one_refused_job_does_not_push_a_long_queue_out_of_the_headline():
    found = judged(waiting(Cause.REFUSED, age=900) | waiting(Cause.HOST_LIMIT, jobs=300))
    assert (found.level, found.sentence) == ("warn", "300 jobs are waiting for room on a host.")


def test_an_error_leads_however_long_the_queue_is():
    found = judged(waiting(Cause.HOST_LIMIT, jobs=300), stalled=["poller"])
    assert (found.level, found.problem) == ("bad", "daemon:stalled")


def test_an_adopted_fleet_needs_no_pool_and_is_not_doubted_before_the_repos_are_listed():
    adopted = Settings.model_validate({"hosts": {"mini": {"runner_dirs": ["/srv/runner"]}}})
    assert judged(settings=adopted).level == "ok"
    unplaced = [because("unplaced", folder="/srv/runner", url="https://github.com/acme/web")]
    assert judged(unadopted=unplaced, complete=False).level == "busy"
    assert judged(unadopted=unplaced).problem == "runners:unadopted"


def with_host(**changes):
    return replace(SNAPSHOT, hosts={"mini": replace(SNAPSHOT.hosts["mini"], **changes)})


NOTICE = replace(
    HostState().report, problems=(warning("host", "mount", "A share is left.", "Unmount it."),)
)


@pytest.mark.parametrize(
    ("facts", "level", "words"),
    [
        ({"has_app": False}, "bad", "not connected"),
        ({"settings": Settings()}, "warn", "no pool"),
        ({"settings": SETTINGS.model_copy(update={"autoscale": "dry-run"})}, "warn", "dry run"),
        ({"snapshot": replace(SNAPSHOT, directory=RepoDirectory())}, "bad", "installed nowhere"),
        ({"snapshot": replace(SNAPSHOT, coverage={1: Coverage(read_at=1)})}, "warn", "behind"),
        ({"snapshot": replace(SNAPSHOT, clock_skew=90)}, "warn", "clock is 1m30s behind"),
        ({"snapshot": with_host(report=NOTICE)}, "warn", "Host mini: A share is left."),
        ({"snapshot": with_host(heartbeat_at=None)}, "busy", "Not everything has been checked"),
        ({"doctor_results": None}, "busy", "Not everything has been checked"),
        ({"complete": False}, "busy", "partly known"),
    ],
)
def test_an_empty_queue_does_not_hide_trouble(facts, level, words):
    found = judged(**facts)
    assert found.level == level
    assert words in found.sentence
    assert found.next_step


@pytest.mark.parametrize(
    ("range_s", "words"),
    [
        ((0, 20), "within a minute"),
        ((10, 200), "within 3m"),
        ((170, 190), "in about 3m"),
        ((130, 4000), "in 2m to 1h10m"),
    ],
)
def test_an_estimate_is_no_finer_than_it_deserves(range_s, words):
    assert eta_text(range_s) == words
