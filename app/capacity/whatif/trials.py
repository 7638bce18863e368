"""Replays one set of jobs under one change after another, to find the changes that matter."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import median
from typing import Any, NamedTuple

from app.capacity.series import TraceJob
from app.capacity.whatif.machines import host_reports
from app.capacity.whatif.outcome import ReplayOutcome, ReplayStats
from app.capacity.whatif.proposal import proposed
from app.capacity.whatif.replay import replay
from app.capacity.whatif.scenario import ReplayFleet
from app.model.host import HostState
from app.model.labels import Labels
from app.model.reason import Reason
from app.model.runner import Runner
from app.model.units import duration_text
from app.planner.routing.matching import Catalog, PoolCandidate
from app.settings import Settings
from app.settings.hosts import VmHost
from app.settings.layers import Layers
from app.settings.quantities import exact_size

# A change matters when it takes this much off a wait, both as a share and in seconds.
LEAST_SHARE = 0.2
LEAST_SECONDS = 15


class SettingChange(NamedTuple):
    key: str
    before: Any
    after: Any  # None removes the limit.

    def __str__(self) -> str:
        key, before, after = f"`{self.key}`", self.before, self.after
        if after is None:
            return f"remove {key}, now {before}"
        if isinstance(after, int):
            return f"{'raise' if after > before else 'lower'} {key} from {before} to {after}"
        return f"change {key} from {before} to {after}"


class Oversized(NamedTuple):
    """A pool or a host whose settings charge its jobs more than most of them use."""

    name: str  # This is, for example, "pool build".
    jobs: Sequence[TraceJob]  # These are its jobs that have been measured.
    changes: Sequence[SettingChange]  # These changes leave the sizes to be learned.


@dataclass(frozen=True)
class Trials:
    jobs: Sequence[TraceJob]
    layers: Layers
    hosts: Mapping[str, HostState]
    startup: float
    explain: Callable[[Reason], str]
    kept: Sequence[tuple[str, Runner]] = ()
    progress: Callable[[int], None] = lambda _: None

    @cached_property
    def settings(self) -> Settings:
        return self.layers.resolve()

    @cached_property
    def catalog(self) -> Catalog:
        reports = host_reports(self.settings, self.hosts)
        return Catalog(self.settings, {name: HostState(each) for name, each in reports.items()})

    def pool_of(self, repo: str, labels: Labels) -> PoolCandidate | None:
        return next((each for each in self.catalog.fitting(labels) if each.pool.serves(repo)), None)

    @cached_property
    def baseline(self) -> ReplayOutcome:
        return self._stats.outcome(self.explain)

    @cached_property
    def _stats(self) -> ReplayStats:
        return self._replay(self.jobs, self.settings)

    def run(
        self, changes: Mapping[str, Any], jobs: Sequence[TraceJob] | None = None
    ) -> ReplayOutcome:
        settings = proposed(self.layers, changes).resolve()
        return self._replay(jobs or self.jobs, settings).outcome(self.explain)

    def _replay(self, jobs: Sequence[TraceJob], settings: Settings) -> ReplayStats:
        fleet = ReplayFleet(host_reports(settings, self.hosts), self.startup, self.kept)
        return replay(jobs, settings, fleet, self.progress)

    @property
    def leaves_room_to_gain(self) -> bool:
        waits = (self.baseline.short_jobs.wait_p90_s, self.baseline.wait_p90_s)
        longest = max(wait or 0 for wait in (*waits, self.baseline.wait_mean_s))
        return longest >= self.startup + LEAST_SECONDS or self.baseline.unserved > 0

    def limits_reached(self) -> Iterator[SettingChange]:
        """Yield a change that relaxes each limit that may have held a job back."""
        limits: dict[str, int | None] = {}
        for name, pool in self.settings.pools.items():
            # A `max` of 0 switches the pool off, so it is not a limit to raise.
            limits[f"pools.{name}.max"] = pool.max or None
            if pool.scope == "repo":
                limits[f"pools.{name}.max_per_repo"] = pool.max_per_repo
            if pool.pacing != "immediate" and not pool.persistent:
                yield SettingChange(f"pools.{name}.pacing", pool.pacing, "immediate")
        for name, host in self.settings.hosts.items():
            limits[f"hosts.{name}.ceiling"] = host.ceiling
            limits[f"hosts.{name}.max_runners"] = host.max_runners
            if name in self.hosts and host.machine is not None:
                yield from self._totals(name)
        limits["admission.max_concurrent"] = self.settings.admission.max_concurrent
        for key, limit in limits.items():
            if limit and self._stats.peaks[key] >= limit:
                yield SettingChange(key, limit, 2 * limit)

    def _totals(self, name: str) -> Iterator[SettingChange]:
        host, reading = self.settings.hosts[name], self.hosts[name].report.reading
        if host.total_cpus and host.total_cpus < (reading.cores or 0):
            yield SettingChange(f"hosts.{name}.total_cpus", f"{host.total_cpus:g}", None)
        if host.total_memory and host.total_memory < (reading.memory_bytes or 0):
            yield SettingChange(f"hosts.{name}.total_memory", exact_size(host.total_memory), None)

    def oversized(self) -> Iterator[Oversized]:
        """Yield each pool and host that sets a size above what its median job was measured at.

        A virtual machine is given its size before its job is known, so that size is never learned.
        """
        measured: dict[tuple[str, str], list[TraceJob]] = defaultdict(list)
        pool_of = cache(self.pool_of)
        vms = {name for name, host in self.settings.hosts.items() if isinstance(host, VmHost)}
        for job in self.jobs:
            if job.cpus and job.memory and (pool := pool_of(job.repo, job.labels)):
                places = [("pool", pool.name)] if vms.isdisjoint(pool.labels_on) else []
                for place in (*places, *(("host", n) for n in pool.labels_on if n not in vms)):
                    measured[place].append(job)
        for (kind, name), jobs in measured.items():
            section = (
                self.settings.pools[name] if kind == "pool" else self.settings.hosts[name].build
            )
            key, changes = f"{kind}s.{name}", []
            if section.cpus and section.cpus > median(job.cpus or 0 for job in jobs):
                changes.append(SettingChange(f"{key}.cpus", f"{section.cpus:g}", None))
            if section.memory and section.memory > median(job.memory or 0 for job in jobs):
                changes.append(SettingChange(f"{key}.memory", exact_size(section.memory), None))
            if changes:
                yield Oversized(f"{kind} {name}", jobs, changes)

    def binding(
        self, candidates: Sequence[SettingChange]
    ) -> list[tuple[list[SettingChange], ReplayOutcome]]:
        """Return the changes that shorten waits, with the best first.

        If no change helps alone, as when two limits are equal, return a set that helps together.
        """
        together = self.helped_by(candidates) if candidates else None
        if together is None:
            return []
        if len(candidates) == 1:
            return [(list(candidates), together)]
        alone = [([one], outcome) for one in candidates if (outcome := self.helped_by([one]))]
        if alone:
            return sorted(alone, key=lambda found: found[1].wait_mean_s or 0)
        needed = list(candidates)
        for one in candidates:
            rest = [other for other in needed if other != one]
            if len(rest) > 1 and (outcome := self.helped_by(rest)):
                needed, together = rest, outcome
        return [(needed, together)]

    def helped_by(self, changes: Sequence[SettingChange]) -> ReplayOutcome | None:
        outcome = self.run({change.key: change.after for change in changes})
        return outcome if gain(self.baseline, outcome) else None


def gain(before: ReplayOutcome, after: ReplayOutcome) -> str | None:
    """Describe the figure that got clearly better, or return None if no figure did."""
    if after.unserved < before.unserved:
        return f"unserved jobs fall from {before.unserved:,} to {after.unserved:,}"
    for name, old, new in (
        ("p90 wait", before.wait_p90_s, after.wait_p90_s),
        ("short jobs' p90 wait", before.short_jobs.wait_p90_s, after.short_jobs.wait_p90_s),
        ("mean wait", before.wait_mean_s, after.wait_mean_s),
    ):
        if old and new is not None and old - new >= max(LEAST_SECONDS, old * LEAST_SHARE):
            return f"{name} {moves(old, new)}"
    return None


def moves(old: float | None, new: float | None) -> str:
    before, after = duration_text(old or 0), duration_text(new or 0)
    if before == after:
        return f"stays at {after}"
    return f"{'falls' if (new or 0) < (old or 0) else 'rises'} from {before} to {after}"


def in_words(changes: Sequence[SettingChange]) -> str:
    text = " and ".join(map(str, changes))
    return text[:1].upper() + text[1:]
