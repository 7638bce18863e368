from dataclasses import replace

from app.model.hold import Hold
from app.model.job import Job, Status
from app.model.reason import because
from app.planner.result import Cause, Wait
from app.status.queue import JobStates
from app.status.waits import open_waits, summed_up

QUEUED = Job(1, 1, 1, "test", ("build",), Status.QUEUED, queued_at=100)
STARTED = replace(QUEUED, status=Status.IN_PROGRESS, started_at=105)


def test_a_wait_counts_from_the_queue_until_the_job_really_starts():
    jobs = [
        QUEUED,
        replace(STARTED, id=2),  # It is held now.
        replace(STARTED, id=3),  # It was held for a minute.
        replace(STARTED, id=4),
        replace(STARTED, id=5, labels=("ubuntu-latest",)),
        replace(QUEUED, id=6, status=Status.WAITING),
        replace(QUEUED, id=7, labels=("ubuntu-latest",)),
    ]
    why = because("any")
    causes = {1: Cause.HOST_LIMIT, 6: Cause.GATED, 7: Cause.GITHUB_HOSTED}
    states = JobStates({id: Wait(c, why) for id, c in causes.items()}, {2: Hold(105, 1, why)}, {})
    assert open_waits(jobs, states, {2: 10, 3: 60}, now=580) == ([480, 480], [65, 5])


def test_the_percentiles_are_waits_that_jobs_had():
    figures = summed_up([0] * 8 + [480, 240])
    assert (figures.jobs, figures.p50_s, figures.p90_s, figures.p99_s) == (10, 0, 240, 480)
    assert summed_up([]) is None
