"""Builds the public view of the queue: public repos' waiting jobs, with no detail of the hosts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from app.github.reader import ListedRun
from app.model.directory import RepoDirectory
from app.model.job import Job, Status
from app.planner.result import Cause, Estimate, Wait
from app.planner.routing.trust import ForkRefusal
from app.status.queue import JobStates
from app.store.overview import RefusedJob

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
    Cause.GATED: "GitHub has not queued it yet.",
    Cause.GITHUB_HOLDING: "GitHub has not handed it to a runner yet.",
    Cause.UNKNOWN: "It has only just been seen.",
}

_FORK = "It comes from a fork, and this project's runners do not take forks."
_UNAPPROVED_FORK = (
    "It comes from a fork. This project's runners take forks only where every outsider's run "
    "needs approval, and a maintainer has yet to set that up."
)
_BRANCH = "This project's runners take only runs of certain branches, and this run is not one."
_OTHER_RUN = "It waits for another run in its concurrency group."
# A contributor can act on these reasons, so they are given, but without any pool or setting.
_REASONS: Mapping[str, str] = {
    ForkRefusal.NOT_ALLOWED: _FORK,
    ForkRefusal.SKIPS_APPROVAL: (
        "It comes from a fork by an event that needs no maintainer's approval, and this project's "
        "runners take only approved runs of forks."
    ),
    ForkRefusal.POLICY_UNREADABLE: _UNAPPROVED_FORK,
    ForkRefusal.POLICY_WEAK: _UNAPPROVED_FORK,
    "branch-of-fork": _FORK,
    "origin-unknown": (
        "Another workflow triggered it, so it may run a fork's code, which this project's runners "
        "do not take."
    ),
    "branch-of-pull-request": "This project's runners do not take pull requests with its labels.",
    "branch-not-served": _BRANCH,
    "no-branch": _BRANCH,
    "event-not-served": "This project's runners do not take runs of the event that triggered it.",
    "public-repo": "This project's runners do not take jobs of public repos.",
    "awaits-approval": "It waits for an environment's approval or timer.",
    "awaits-concurrency": _OTHER_RUN,
}


@dataclass(frozen=True, slots=True)
class PublicJob:
    id: int | None  # This is None for a run that has no jobs yet.
    run_id: int
    repo: str
    name: str
    why: str
    queued_at: float | None  # This is None once the job has ended.
    is_refused: bool = False
    position: int | None = None
    eta_range_s: tuple[float, float] | None = None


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
            names, estimate = (job.id, job.run_id, repo.name, job.name), estimates.get(job.id)
            when = (estimate.position, _range(estimate, now)) if estimate else (None, None)
            is_refused = wait.cause is Cause.REFUSED
            found.append(PublicJob(*names, public_words(wait), job.queued_at, is_refused, *when))
    return sorted(found, key=lambda job: (job.position is None, job.position, job.queued_at))


def public_words(wait: Wait) -> str:
    return _REASONS.get(wait.reason.code) or _GENERAL_WORDS.get(wait.cause, _NO_RUNNER)


def public_runs(runs: Iterable[ListedRun], repo: str) -> list[PublicJob]:
    """Return the runs that wait without having any job yet."""
    approval = "It waits for a maintainer's approval, and has no jobs until then."
    return [
        PublicJob(
            None,
            each.run.id,
            repo,
            each.workflow or f"Run {each.run.id}",
            approval if each.awaits_approval else _OTHER_RUN,
            each.created_at,
        )
        for each in runs
        if each.awaits_approval or each.run.status is Status.PENDING
    ]


def public_refusals(jobs: Iterable[RefusedJob], directory: RepoDirectory) -> list[PublicJob]:
    """Return the jobs of public repos that took a runner, and that its guard failed."""
    found = []
    for job in jobs:
        if (repo := directory.repos.get(job.repo_id)) and not repo.private:
            of_fork = job.refusal.startswith("it comes from a fork")
            why = f"A runner refused it{', since it comes from a fork' * of_fork}. No step ran."
            found.append(PublicJob(job.id, job.run_id, repo.name, job.name, why, None, True))
    return found


def _range(estimate: Estimate, now: float) -> tuple[float, float] | None:
    if estimate.earliest is None or estimate.latest is None:
        return None
    return max(0, estimate.earliest - now), max(0, estimate.latest - now)
