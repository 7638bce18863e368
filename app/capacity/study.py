"""One reading of the whole history, which ends in advice. It runs in a child process."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from zoneinfo import ZoneInfo

from app.capacity.advice import Advice, Evidence, advise
from app.capacity.child import Progress
from app.capacity.forecast.model import Schedule, cron_fault
from app.capacity.sizing import runners as sizing
from app.capacity.sizing.ceiling import Level, Sample, load_levels
from app.capacity.work import DAY, HOUR, JobSeries, Line
from app.model.host import HostReport, HostState, Platform
from app.model.job import CronLine
from app.model.labels import Labels, github_hosted, routable
from app.planner.routing.matching import pool_for
from app.settings import Settings
from app.store import forecast, history
from app.store.database import reading

RESCORED_FOR = DAY  # a job joins the history only when it ends, which may be hours later

LineOf = Callable[[int, Labels], Line | None]


@dataclass(frozen=True)
class Study:
    path: Path
    settings: Settings
    platforms: Mapping[str, Platform]
    crons: Sequence[CronLine]
    now: float

    def __call__(self, _progress: Progress) -> Advice:
        with reading(self.path) as connection:
            evidence = self._evidence(connection)
        return advise(evidence, self.settings, self.now)

    def _evidence(self, connection: history.Connection) -> Evidence:
        names = history.repo_names(connection)
        line_of = cache(partial(self._line, names))
        lines: dict[Line, JobSeries] = defaultdict(JobSeries)
        for job in history.past_jobs(connection):
            if line := line_of(job.repo_id, job.labels):
                lines[line].add(job.queued_at, job.duration, job.wait)
        unscored = forecast.to_score(connection, self.now - RESCORED_FOR, self.now - HOUR)
        faults = {cron: cron_fault(cron.cron, cron.timezone) for cron in self.crons}
        usable = [cron for cron, fault in faults.items() if not fault]
        return Evidence(
            lines=lines,
            repo_names=names,
            levels=dict(self._levels(connection)),
            second_runners=forecast.second_runners(connection),
            schedules=[s for cron in usable for s in _schedules(cron, line_of, lines)],
            cron_faults=[
                f"{names[cron.repo_id]}: the cron line {cron.cron!r} in {cron.path} is left out "
                f"({fault})."
                for cron, fault in faults.items()
                if fault and cron.repo_id in names
            ],
            predicted={
                hour: {Line(repo_id, pool): peak for repo_id, pool, peak in expected}
                for hour, expected in unscored.items()
            },
        )

    def _line(self, names: Mapping[int, str], repo_id: int, labels: Labels) -> Line | None:
        """None for jobs that are not for self-hosted runners."""
        if repo_id not in names:
            return None
        hosts = {name: HostState(HostReport(given)) for name, given in self.platforms.items()}
        pool = pool_for(labels, names[repo_id], self.settings, hosts)
        return Line(repo_id, pool) if pool or not github_hosted(labels) else None

    def _levels(self, connection: history.Connection) -> Iterator[tuple[str, list[Level]]]:
        rows = history.load_samples(connection, self.now - sizing.PERIOD)
        for host, samples in groupby(rows, key=lambda row: row["host"]):
            yield host, load_levels(Sample(*row[1:]) for row in samples)


def _schedules(cron: CronLine, line_of: LineOf, known: Iterable[Line]) -> Iterator[Schedule]:
    """Where `runs-on` cannot be read, a job is taken to go where all of its repo's jobs went."""
    usual = [line for line in known if line.repo_id == cron.repo_id]
    guess = usual[0] if len(usual) == 1 else None
    lines = [line_of(cron.repo_id, ls) if routable(ls) else guess for ls in cron.runs_on]
    for line in dict.fromkeys(filter(None, lines)):
        zone = ZoneInfo(cron.timezone or "UTC")
        yield Schedule(line, cron.cron, zone, cron.path, lines.count(line))
