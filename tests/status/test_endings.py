"""What a listener's log and GitHub's steps show of how a failed job ended."""

import pytest

from app.model.directory import Target
from app.model.instance import Instance, Phase
from app.model.job import Job, JobStep, Status
from app.model.runner import Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.scaler.runners.exits import after_exit
from app.status.endings import ending_of, job_ends

NOON = 1_767_268_800  # 2026-01-01 12:00:00 UTC


def log(*lines):
    """Each line is a minute after noon and a text."""
    stamped = ((f"2026-01-01 12:{minute:02}:00Z", text) for minute, text in lines)
    return "\n".join(f"[{at} INFO Source] {text.format(at=at)}" for at, text in stamped)


def failed(minute):
    return Job(1, 1, 1, "build", (), Status.COMPLETED, 0, completed_at=NOON + 60 * minute)


BEGAN = "WRITE LINE: {at}: Running job: build"
ENDED = "WRITE LINE: {at}: Job build completed with result: Failed"
WORKER = "Worker finished for job 0f0e. Code: "
SHUTDOWN = "Runner will be shutdown for UserCancelled"


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([BEGAN, f"{WORKER}102", ENDED], None),
        ([BEGAN, f"{WORKER}137", ENDED], "killed by SIGKILL"),
        ([f"{WORKER}137", ENDED], "killed by SIGKILL"),  # The log's beginning is not kept.
        ([BEGAN, f"{WORKER}1", ENDED], "crashed with code 1"),
        ([BEGAN, SHUTDOWN, f"{WORKER}137", ENDED], "told to shut down"),
        ([BEGAN, f"{WORKER}102", ENDED, SHUTDOWN], None),
        ([f"{BEGAN} {WORKER}137", ENDED], None),  # A job's name imitates a line.
    ],
)
def test_a_listeners_log_tells_how_its_job_ended(lines, words):
    sentence = ending_of(failed(0), job_ends(log(*((0, line) for line in lines))), (), None)
    assert words in sentence if words else sentence is None


def test_each_job_of_a_persistent_runner_gets_its_own_ending():
    lines = [(0, BEGAN), (5, f"{WORKER}137"), (5, ENDED), (6, BEGAN), (9, ENDED)]
    ends = job_ends(log(*lines))
    assert "SIGKILL" in ending_of(failed(5), ends, (), None)
    assert ending_of(failed(9), ends, (), None) is None


def test_without_a_log_a_step_that_never_ended_shows_that_the_runner_was_lost():
    steps = [JobStep("Set up job", 1, 2, "success"), JobStep("Build", 2, None, None)]
    assert ending_of(failed(0), [], steps, "mini") == (
        "Its runner stopped reporting to GitHub during `Build`. "
        "Host mini could not be reached either."
    )
    assert ending_of(failed(0), [], [JobStep("Lint", 1, 2, "failure"), *steps], "mini") is None
    assert ending_of(failed(0), [], [], "mini") is None


@pytest.mark.parametrize(("in_job", "code"), [(True, "died-in-job"), (False, "exited")])
def test_a_crash_in_mid_job_is_a_death_although_github_has_already_failed_the_job(in_job, code):
    spec = RunnerSpec(Lifecycle.PERSISTENT, Target("repo", 1), ("build",))
    runner = Runner("one", "ci", "local", spec, State.BUSY, 0, 0, job_id=1)
    instance = Instance("one", Phase.EXITED, took_job=True, exit_code=137, in_job=in_job)
    [event] = after_exit(runner, instance, job=None, watched_since=0, now=NOON).events
    assert event.reason.code == code
