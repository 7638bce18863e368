"""Reads the whole history and computes advice from it, in a child process."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from zoneinfo import ZoneInfo

from app.capacity.advice import Advice, AdviceInputs, advise
from app.capacity.child import Progress
from app.capacity.forecast.model import CronTrigger, cron_fault
from app.capacity.kinds import KindHistory
from app.capacity.series import DAY, HOUR, JobSeries, RepoPool
from app.capacity.sizing import runners as sizing
from app.capacity.sizing.ceiling import LoadLevel, LoadSample, load_levels
from app.model.host import HostReport, HostState
from app.model.job import CronLine
from app.model.labels import Labels, github_hosted, routable
from app.model.size import JobKind
from app.planner.routing.matching import pool_for
from app.settings import Settings
from app.store import forecast, history
from app.store.file import reading

# An hour is scored again for this long, because its jobs join the history only when they end.
RESCORED_FOR = DAY

RepoPoolOf = Callable[[int, Labels], RepoPool | None]


@dataclass(frozen=True)
class HistoryAnalysis:
    path: Path
    settings: Settings
    hosts: Mapping[str, HostReport]
    crons: Sequence[CronLine]
    now: float

    def __call__(self, _progress: Progress) -> Advice:
        with reading(self.path) as connection:
            inputs = self._inputs(connection)
        return advise(inputs, self.settings, self.now)

    def _inputs(self, connection: history.Connection) -> AdviceInputs:
        names = history.repo_names(connection)
        key_of = cache(partial(self._key, names))
        series: dict[RepoPool, JobSeries] = defaultdict(JobSeries)
        kinds: dict[JobKind, KindHistory] = defaultdict(KindHistory)
        for job in history.past_jobs(connection):
            if key := key_of(job.repo_id, job.labels):
                series[key].add(job.queued_at, job.duration, job.wait)
                if job.queued_at >= self.now - sizing.PERIOD:
                    kinds[JobKind(job.repo_id, job.workflow, job.name)].add(job)
        unscored = forecast.to_score(connection, self.now - RESCORED_FOR, self.now - HOUR)
        faults = {cron: cron_fault(cron.cron, cron.timezone) for cron in self.crons}
        usable = [cron for cron, fault in faults.items() if not fault]
        return AdviceInputs(
            history=series,
            kinds=kinds,
            repo_names=names,
            levels=dict(self._levels(connection)),
            second_runners=forecast.second_runners(connection),
            schedules=[s for cron in usable for s in _schedules(cron, key_of, series)],
            cron_faults=[
                f"{names[cron.repo_id]}: the cron line {cron.cron!r} in {cron.path} is left out "
                f"({fault})."
                for cron, fault in faults.items()
                if fault and cron.repo_id in names
            ],
            predicted={
                hour: {RepoPool(repo_id, pool): peak for repo_id, pool, peak in expected}
                for hour, expected in unscored.items()
            },
        )

    def _key(self, names: Mapping[int, str], repo_id: int, labels: Labels) -> RepoPool | None:
        """Return a job's repo and pool, or None if the repo is unknown or GitHub hosts the job."""
        if repo_id not in names:
            return None
        hosts = {name: HostState(report) for name, report in self.hosts.items()}
        pool = pool_for(labels, names[repo_id], self.settings, hosts)
        return RepoPool(repo_id, pool) if pool or not github_hosted(labels) else None

    def _levels(self, connection: history.Connection) -> Iterator[tuple[str, list[LoadLevel]]]:
        rows = history.load_samples(connection, self.now - sizing.PERIOD)
        for host, samples in groupby(rows, key=lambda row: row["host"]):
            yield host, load_levels(LoadSample(*row[1:]) for row in samples)


def _schedules(
    cron: CronLine, key_of: RepoPoolOf, known: Iterable[RepoPool]
) -> Iterator[CronTrigger]:
    """Yield a trigger for each pool that gets jobs from the cron line's workflow.

    If a job's `runs-on` cannot be read, the job counts only if all of its repo's past jobs went to
    one pool.
    """
    usual = [key for key in known if key.repo_id == cron.repo_id]
    guess = usual[0] if len(usual) == 1 else None
    keys = [key_of(cron.repo_id, ls) if routable(ls) else guess for ls in cron.runs_on]
    for key in dict.fromkeys(filter(None, keys)):
        zone = ZoneInfo(cron.timezone or "UTC")
        yield CronTrigger(key, cron.cron, zone, cron.path, keys.count(key))
