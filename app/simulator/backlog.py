"""Which queued job a runner may take. Of those that fit, it is the oldest."""

from collections.abc import Iterable

from app.simulator.model import SimJob, SimRepo, SimRunner


def _folded(labels: Iterable[str]) -> frozenset[str]:
    return frozenset(label.lower() for label in labels)


def _serves(runner: SimRunner, repo: SimRepo) -> bool:
    return runner.target is repo or (runner.target is repo.owner and runner.group.admits(repo))


def _within_max_parallel(job: SimJob) -> bool:
    limit = job.spec.max_parallel
    return limit is None or job.run.in_progress[job.spec.name] < limit


def fits(job: SimJob, runner: SimRunner) -> bool:
    return (
        bool(job.labels)
        and _folded(job.labels) <= _folded(runner.labels)
        and _serves(runner, job.repo)
        and _within_max_parallel(job)
    )


class SimBacklog:
    """Queued jobs in lanes of one repo and label set, so that a search skips whole lanes."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[SimRepo, frozenset[str]], dict[int, SimJob]] = {}

    def add(self, job: SimJob) -> None:
        self._lanes.setdefault((job.repo, _folded(job.labels)), {})[job.id] = job

    def discard(self, job: SimJob) -> None:
        key = job.repo, _folded(job.labels)
        if self._lanes.get(key, {}).pop(job.id, None) and not self._lanes[key]:
            del self._lanes[key]

    def next_for(self, runner: SimRunner) -> SimJob | None:
        offered = _folded(runner.labels)
        heads = (
            next(filter(_within_max_parallel, lane.values()), None)
            for (repo, labels), lane in self._lanes.items()
            if labels and labels <= offered and _serves(runner, repo)
        )
        return min(filter(None, heads), key=lambda job: job.id, default=None)
