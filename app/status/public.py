"""Builds the public view of the queue: public repos' waiting jobs, with no detail of the hosts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from app.model.directory import RepoDirectory
from app.model.job import Job
from app.planner.result import Cause, Estimate
from app.status.queue import JobStates

_ROOM = "It waits for other jobs to finish."
_NO_RUNNER = "No runner is available for it now. A maintainer may need to look."
_LABELS = "No runner here takes jobs with its labels."
_GENERAL_WORDS = {
    Cause.STARTING: "A runner is on its way.",
    Cause.HOST_LIMIT: _ROOM,
    Cause.POOL_LIMIT: _ROOM,
    Cause.PACING: _ROOM,
    Cause.HELD: _ROOM,
    Cause.UNSERVED: _LABELS,
    Cause.LABEL_MISMATCH: _LABELS,
    Cause.UNROUTABLE: _LABELS,
    Cause.REFUSED: "This project's runners do not take this run.",
    Cause.GATED: "It waits for an approval, or for another run.",
    Cause.GITHUB_HOLDING: "GitHub has not handed it to a runner yet.",
    Cause.UNKNOWN: "It has only just been seen.",
}


@dataclass(frozen=True, slots=True)
class PublicJob:
    id: int
    run_id: int
    repo: str
    name: str
    queued_at: float
    why: str
    position: int | None
    eta_range_s: tuple[float, float] | None


def public_jobs(
    jobs: Iterable[Job],
    states: JobStates,
    estimates: Mapping[int, Estimate],
    directory: RepoDirectory,
    now: float,
) -> list[PublicJob]:
    """Return the waiting jobs of public repos, in the order in which they should start."""
    found = []
    for job in jobs:
        repo, wait = directory.repos.get(job.repo_id), states.wait_of(job)
        if repo and not repo.private and wait and wait.cause is not Cause.GITHUB_HOSTED:
            why, estimate = _GENERAL_WORDS.get(wait.cause, _NO_RUNNER), estimates.get(job.id)
            when = (estimate.position, _range(estimate, now)) if estimate else (None, None)
            found.append(
                PublicJob(job.id, job.run_id, repo.name, job.name, job.queued_at, why, *when)
            )
    return sorted(found, key=lambda job: (job.position is None, job.position, job.queued_at))


def _range(estimate: Estimate, now: float) -> tuple[float, float] | None:
    if estimate.earliest is None or estimate.latest is None:
        return None
    return max(0, estimate.earliest - now), max(0, estimate.latest - now)
