"""Chooses a runner's next job, which is the oldest queued job that fits the runner."""

from collections.abc import Iterable

from app.simulator.model import SimJob, SimRepo, SimRunner


def _folded(labels: Iterable[str]) -> frozenset[str]:
    return frozenset(label.lower() for label in labels)


def _serves(runner: SimRunner, repo: SimRepo) -> bool:
    return runner.target is repo or (runner.target is repo.owner and runner.group.admits(repo))


def _within_max_parallel(job: SimJob) -> bool:
    limit = job.spec.max_parallel
    return limit is None or job.run.in_progress[job.spec.name] < limit


def _may_run(runner: SimRunner, job: SimJob) -> bool:
    allowed = runner.group.workflows
    return (allowed is None or job.run.workflow in allowed) and _within_max_parallel(job)


def fits(job: SimJob, runner: SimRunner) -> bool:
    return (
        bool(job.labels)
        and _folded(job.labels) <= _folded(runner.labels)
        and _serves(runner, job.repo)
        and _may_run(runner, job)
    )


class SimBacklog:
    """Queued jobs grouped by repo and label set, so that a search skips whole groups."""

    def __init__(self) -> None:
        self._groups: dict[tuple[SimRepo, frozenset[str]], dict[int, SimJob]] = {}

    def add(self, job: SimJob) -> None:
        self._groups.setdefault((job.repo, _folded(job.labels)), {})[job.id] = job

    def discard(self, job: SimJob) -> None:
        key = job.repo, _folded(job.labels)
        if self._groups.get(key, {}).pop(job.id, None) and not self._groups[key]:
            del self._groups[key]

    def next_for(self, runner: SimRunner) -> SimJob | None:
        offered = _folded(runner.labels)
        heads = (
            next((job for job in group.values() if _may_run(runner, job)), None)
            for (repo, labels), group in self._groups.items()
            if labels and labels <= offered and _serves(runner, repo)
        )
        return min(filter(None, heads), key=lambda job: job.id, default=None)
