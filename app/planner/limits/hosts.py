"""Which of a pool's hosts takes one more runner, or why none does."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from app.model.directory import Target
from app.model.host import HostReport
from app.model.reason import Reason, because
from app.model.size import JobSize, Profile
from app.model.spec import Kind, RunnerSpec
from app.planner.launch_spec import cache_key
from app.planner.limits.disks import free_disk
from app.planner.limits.failures import LaunchFailures
from app.planner.limits.gate import HostUsage, lack_of_room
from app.planner.limits.sizes import Claim, Place
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot
from app.settings import Pool

# Of several hosts' reasons, the first of these is the job's cause.
_MOST_TELLING = (Cause.STARTING, Cause.LAUNCH_FAILING, Cause.HOST_LIMIT, Cause.HOST_DOWN)

Claims = Mapping[str, Claim]  # by host


class HostChooser:
    def __init__(self, snapshot: Snapshot, usage: HostUsage, failures: LaunchFailures) -> None:
        self._now = snapshot.now
        self._directory = snapshot.directory
        self._usage = usage
        self._sizer = usage.sizer
        self._failures = failures
        self._any_failing = bool(snapshot.backoffs)
        self._saving: set[str] = set()  # hosts
        self._saved_waits: list[float] = []  # seconds until each saved room is ready, in order
        self._honours_saved = True
        self._has_refused = False  # since the last change, so the rest of the queue may be too
        self._blockers: dict[tuple[str, str], Wait | None] = {}
        self._refusals: dict[object, Wait | None] = {}
        self.full: dict[PoolCandidate, Wait] = {}  # those known to have room for no job at all

    def forget(self) -> None:
        """The hosts' use has changed."""
        self._has_refused = False
        self._blockers.clear()
        self._refusals.clear()
        self.full.clear()

    def choose(
        self, candidate: PoolCandidate, target: Target, group: JobGroup | None, waive: bool
    ) -> Place | Wait:
        """For `group`, or for any job. To `waive` headroom is to need only a folder's disk."""
        quick = self._has_refused and group and not (group.answers or waive)
        if group and quick and (refusal := self._quick_refusal(candidate, group.profile)):
            return refusal
        asked = (candidate, target, group and group.labels, waive)
        if refusal := self._refusals.get(asked):  # an organization's repos all ask the same
            return refusal
        places = self._places(candidate, target, group)
        claims = {host: self._usage.next_claim(place) for host, place in places.items()}
        hosts = self._with_room(candidate.name, claims, waive)
        if isinstance(hosts, Wait):
            self._has_refused, self._refusals[asked] = True, hosts
            return hosts
        return min((places[host] for host in hosts), key=lambda p: self._rank(candidate, p))

    def _quick_refusal(self, candidate: PoolCandidate, profile: Profile) -> Wait | None:
        """By one figure at a time, since a long queue has few values of each."""
        # Pools of one shape get one answer, unless the launches of one are failing.
        alike = candidate if self._any_failing else candidate.shape
        known, (cpus, memory), lasts = self._refusals, profile[:2], profile.long_duration_s
        if alike not in known:
            known[alike] = self._refusal_by(None, candidate, profile)
        if refusal := known[alike]:
            self.full[candidate] = Wait(refusal.cause, refusal.reason, candidate.name)
            return self.full[candidate]
        if (by_memory := (alike, memory, not cpus)) not in known:
            known[by_memory] = self._refusal_by("memory", candidate, profile)
        if not (refusal := known[by_memory]):
            passes = bisect_left(self._saved_waits, math.inf if lasts is None else lasts)
            if (by_cpus := (alike, "cpus", cpus, passes)) not in known:
                known[by_cpus] = self._refusal_by("cpus", candidate, profile)
            refusal = known[by_cpus]
        return refusal and Wait(refusal.cause, refusal.reason, candidate.name)

    def _refusal_by(
        self, figure: str | None, candidate: PoolCandidate, profile: Profile
    ) -> Wait | None:
        claims = {
            host: _only(figure, self._sizer.claim(profile, candidate.name, host))
            for host in candidate.labels_on
        }
        hosts = self._with_room(candidate.name, claims)
        return hosts if isinstance(hosts, Wait) else None

    def save_room(self, candidate: PoolCandidate, group: JobGroup) -> None:
        """Keep what the group lacks from later jobs, on the host that will have it soonest."""
        if candidate.labels_on.keys() <= self._saving:
            return
        hosts = [
            host
            for host in candidate.labels_on
            if host not in self._saving and not self._blocker(candidate.name, host)
        ]
        if not hosts:
            return
        places = self._places(candidate, candidate.target(group.repo), group)
        claims = self._large_enough({h: self._usage.next_claim(p) for h, p in places.items()})
        lacking = {h: self._usage.lacking(h, claims[h]) for h in hosts if h in claims}
        ready_at = {
            host: max(resource.ready_at(needs, self._now) for resource, needs in charge)
            for host, charge in lacking.items()
            if charge
        }
        host = min(ready_at, key=ready_at.__getitem__, default=None)
        if host is None or ready_at[host] == math.inf:
            return
        self._saving.add(host)
        insort(self._saved_waits, ready_at[host] - self._now)
        for resource, _ in lacking[host]:
            resource.saved_until = min(ready_at[host], resource.saved_until or math.inf)
        self.forget()

    @contextmanager
    def ignoring_saved_room(self) -> Iterator[None]:
        """Freeing room takes nothing from the job that it is saved for, which may be this one."""
        self._honours_saved = False
        self.forget()
        yield
        self._honours_saved = True
        self.forget()

    def _places(
        self, candidate: PoolCandidate, target: Target, group: JobGroup | None
    ) -> dict[str, Place]:
        whole = (
            Place(candidate.name, h, target, labels) for h, labels in candidate.labels_on.items()
        )
        if group is None or candidate.persistent:
            return {place.host: place for place in whole}
        return {place.host: self._sizer.narrowed(place, group.labels) for place in whole}

    def _rank(self, candidate: PoolCandidate, place: Place) -> tuple[float, ...]:
        """Equals keep the pool's order. Hosts on one machine are always equally full."""
        room, cold = self._usage.rooms[place.host], not self._holds_caches(candidate.pool, place)
        if candidate.pool.placement == "fill":
            return (cold,)
        return round(room.fullness, 6), cold, room.jobs + room.reserved

    def _holds_caches(self, pool: Pool, place: Place) -> bool:
        if not (caches := self._usage.reports[place.host].caches):
            return False
        spec = RunnerSpec(Kind(pool.lifecycle), place.target, place.labels, trust=pool.trust)
        return cache_key(place.pool or "", spec, self._directory) in caches

    def _large_enough(self, claims: Claims) -> Claims:
        """A job runs alone on a host that is too small for it only if no other host is up."""
        if len(claims) == 1:
            return claims
        rooms, down = self._usage.rooms, self._usage.down
        enough = {h: c for h, c in claims.items() if c.size.memory_bytes <= rooms[h].total_memory}
        return claims if all(down[host] for host in enough) else enough

    def _with_room(self, pool: str, claims: Claims, waive: bool = False) -> list[str] | Wait:
        hosts, blockers = [], []
        for host, claim in self._large_enough(claims).items():
            if blocker := self._why_not(pool, host, claim, waive):
                blockers.append(blocker)
            else:
                hosts.append(host)
        if hosts:
            return hosts
        if len(blockers) == 1:
            return blockers[0]
        blockers.sort(key=lambda blocker: _MOST_TELLING.index(blocker.cause))
        parts = tuple(blocker.reason for blocker in blockers)
        return Wait(blockers[0].cause, because("every-host", parts=parts), pool)

    def _why_not(self, pool: str, host: str, claim: Claim, waive: bool) -> Wait | None:
        report = self._usage.reports[host]
        if waive:
            blocker = self._unusable(pool, host) or _full(pool, host, _no_disk(host, report))
        elif not (blocker := self._blocker(pool, host)):
            claim = claim if self._honours_saved else claim._replace(lasts=0)
            lack = lack_of_room(host, self._usage.rooms[host], claim, self._now)
            blocker = _full(pool, host, (lack,) if lack else ())
        if not blocker and report.preparing:
            reason = because("host-preparing", host=host, progress=report.preparing)
            return Wait(Cause.STARTING, reason, pool)
        return blocker

    def _blocker(self, pool: str, host: str) -> Wait | None:
        """Whatever the job's size."""
        if (pool, host) not in self._blockers:
            blocker = self._unusable(pool, host) or _full(pool, host, self._usage.shortages(host))
            self._blockers[pool, host] = blocker
        return self._blockers[pool, host]

    def _unusable(self, pool: str, host: str) -> Wait | None:
        if down := self._usage.down[host]:
            return Wait(Cause.HOST_DOWN, because("host-down", host=host, parts=(down,)), pool)
        return self._failures.on_host(pool, host)


def _only(figure: str | None, claim: Claim) -> Claim:
    """How long it lasts goes with its CPUs, which decide whose saved room it would take."""
    cpus, memory, source = claim.size
    if figure == "cpus":
        return claim._replace(size=JobSize(cpus, 0, source))
    return Claim(JobSize(0, memory if figure else 0, source), claim.gpus, 0)


def _full(pool: str, host: str, shortages: tuple[Reason, ...]) -> Wait | None:
    if not shortages:
        return None
    if any(reason.code in ("engine-full", "disk-read-only") for reason in shortages):
        return Wait(Cause.HOST_LIMIT, because("host-blocked", host=host, parts=shortages), pool)
    return Wait(Cause.HOST_LIMIT, because("host-full", host=host, parts=shortages), pool)


def _no_disk(host: str, report: HostReport) -> tuple[Reason, ...]:
    """Not even for the runner's own folder."""
    free, needed = free_disk(report), report.runner_size
    return (because("disk-for-one", host=host, free=free, limit=needed),) if free < needed else ()
