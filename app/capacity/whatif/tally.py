"""What became of the jobs in a replay, overall and by repo."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from app.capacity.work import HOUR, percentile
from app.model.reason import Reason

REASONS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Waits:
    """Times are over the jobs that ran, and None if none did."""

    jobs: int
    unserved: int
    wait_mean_s: float | None
    wait_p50_s: float | None
    wait_p90_s: float | None


@dataclass(frozen=True, slots=True)
class Unserved:
    repo: str
    jobs: int
    reason: str


@dataclass(frozen=True, slots=True)
class ReplayOutcome(Waits):
    peak_running: int
    runner_hours: float  # for which runners existed: starting, idle or busy
    repos: dict[str, Waits]  # the busiest first
    unserved_reasons: list[Unserved]  # the commonest


class Tally:
    def __init__(self) -> None:
        self.settled = 0
        self.runner_seconds = 0.0
        self._peak = 0
        self._waits: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._unserved: Counter[str] = Counter()
        self._reasons: Counter[tuple[str, Reason]] = Counter()

    def started(self, repo: str, wait: float, running: int) -> None:
        self.settled += 1
        self._waits[repo].append(wait)
        self._peak = max(self._peak, running)

    def unserved(self, repo: str, reason: Reason, jobs: int = 1) -> None:
        self.settled += jobs
        self._unserved[repo] += jobs
        self._reasons[repo, reason] += jobs

    def outcome(self, explain: Callable[[Reason], str]) -> ReplayOutcome:
        repos = {
            repo: Waits(*_figures(self._waits[repo], self._unserved[repo]))
            for repo in sorted({*self._waits, *self._unserved})
        }
        commonest = self._reasons.most_common(REASONS_SHOWN)
        return ReplayOutcome(
            *_figures(chain(*self._waits.values()), self._unserved.total()),
            peak_running=self._peak,
            runner_hours=round(self.runner_seconds / HOUR, 4),
            repos=dict(sorted(repos.items(), key=lambda item: -item[1].jobs)),
            unserved_reasons=[
                Unserved(repo, jobs, explain(why)) for (repo, why), jobs in commonest
            ],
        )


def _figures(
    waits: Iterable[float], unserved: int
) -> tuple[int, int, float | None, float | None, float | None]:
    ordered = sorted(round(wait, 3) for wait in waits)
    mean = round(fmean(ordered), 3) if ordered else None
    return len(ordered) + unserved, unserved, mean, percentile(ordered, 50), percentile(ordered, 90)
