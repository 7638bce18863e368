"""Sums up how long the jobs in a replay waited, overall and by repo."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from app.capacity.series import HOUR, TraceJob, percentile
from app.model.reason import Reason

REASONS_SHOWN = 10
SHORT = 120  # A job counts as short if it runs for at most this many seconds.


@dataclass(frozen=True, slots=True)
class Waits:
    """The waits cover only the jobs that ran, and are None if no job ran."""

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
    short_jobs: Waits
    # The jobs that ran in the replay really waited so long. This is None for a trace.
    recorded: Waits | None
    peak_running: int
    # This is the highest sum of the sizes of running jobs, or None if no job has a size.
    peak_memory_bytes: int | None
    runner_hours: float  # This counts the time that runners spent starting, idle or busy.
    repos: dict[str, Waits]  # The busiest repo comes first.
    unserved_reasons: list[Unserved]  # Only the most common reasons are listed.


class ReplayStats:
    def __init__(self) -> None:
        self.settled = 0
        self.runner_seconds = 0.0
        # For each setting that is a limit, this holds the highest figure that was reached.
        self.peaks: Counter[str] = Counter()
        self._running = self._peak = 0
        self._memory = self._peak_memory = 0
        self._waits: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._short_waits, self._recorded = array("d"), array("d")
        self._unserved: Counter[str] = Counter()
        self._short_unserved = 0
        self._reasons: Counter[tuple[str, Reason]] = Counter()

    def started(self, job: TraceJob, now: float) -> None:
        self.settled += 1
        self._waits[job.repo].append(now - job.queued_at)
        if job.duration <= SHORT:
            self._short_waits.append(now - job.queued_at)
        if job.waited is not None:
            self._recorded.append(job.waited)
        self._running += 1
        self._memory += job.memory or 0
        self._peak = max(self._peak, self._running)
        self.reached("admission.max_concurrent", self._running)
        self._peak_memory = max(self._peak_memory, self._memory)

    def reached(self, setting: str, figure: int) -> None:
        self.peaks[setting] = max(self.peaks[setting], figure)

    def finished(self, job: TraceJob) -> None:
        self._running -= 1
        self._memory -= job.memory or 0

    def unserved(self, job: TraceJob, reason: Reason) -> None:
        self.settled += 1
        self._unserved[job.repo] += 1
        self._short_unserved += job.duration <= SHORT
        self._reasons[job.repo, reason] += 1

    def outcome(self, explain: Callable[[Reason], str]) -> ReplayOutcome:
        repos = {
            repo: Waits(*_figures(self._waits[repo], self._unserved[repo]))
            for repo in sorted({*self._waits, *self._unserved})
        }
        commonest = self._reasons.most_common(REASONS_SHOWN)
        return ReplayOutcome(
            *_figures(chain(*self._waits.values()), self._unserved.total()),
            short_jobs=Waits(*_figures(self._short_waits, self._short_unserved)),
            recorded=Waits(*_figures(self._recorded, 0)) if self._recorded else None,
            peak_running=self._peak,
            peak_memory_bytes=self._peak_memory or None,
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
