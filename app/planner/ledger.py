"""What a job is charged, whether the job fits, and every limit that it does not fit.

The planner, the replays, the job hooks' figures and the pages all ask this module. The job hooks
must work with no daemon, so hooks/queue.sh adds up the same amounts, and one table of cases in the
tests holds both to the same answers.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, Self

from app.model.size import JobSize, Profile, SizeSource

_ROUNDING = 1e-6


class Resource(StrEnum):
    CEILING = "ceiling"  # A host's `ceiling` counts its jobs, whatever their sizes are.
    JOBS = "jobs"  # A machine's jobs are counted under `max_concurrent`, or if it is unmeasured.
    MEMORY = "memory"
    CPUS = "cpus"
    LIGHT_CPUS = "light"  # These add up apart from the rest, so a lint never waits for a build.
    GPUS = "gpus"

    @property
    def counts_jobs(self) -> bool:
        return self in (Resource.CEILING, Resource.JOBS)


@dataclass(frozen=True, slots=True, eq=False)
class Limit:
    """A total that jobs are charged against. Hosts that share a resource hold the same object."""

    resource: Resource
    total: float
    overcommit: float = 0.0  # Small jobs that borrow from guessed sizes may exceed it by this much.


Amounts = Mapping[Limit, float]


class Declared(NamedTuple):
    """The size that the settings give the jobs of a pool, or a host's containers or VMs."""

    cpus: float | None = None
    memory: int | None = None


class Use(NamedTuple):
    """What a running job has been measured to use."""

    cpus: float | None = None  # The mean is None until the job has run long enough to have one.
    memory_bytes: int = 0


class Request(NamedTuple):
    """What one job is charged against each limit."""

    size: JobSize
    amounts: Amounts
    shares: frozenset[Limit]  # These amounts are equal shares, which shrink as a ceiling rises.
    unused: Amounts  # A running job whose size is a guess can lend what it does not use.


class Shortfall(NamedTuple):
    limit: Limit
    needs: float
    used: float

    @property
    def free(self) -> float:
        return max(0.0, self.limit.total - self.used)


_UNDECLARED = Declared()


@dataclass(frozen=True, slots=True, eq=False)
class Capacity:
    """The limits that hold for the jobs of one host."""

    limits: tuple[Limit, ...]
    share: JobSize  # A job of unknown size is given this equal share of the machine.
    cpus_are_set: bool = False  # The settings have a `total_cpus` for the machine.

    def size_of(
        self, profile: Profile, host: Declared = _UNDECLARED, pool: Declared = _UNDECLARED
    ) -> JobSize:
        """Take each figure from the pool, or else the host, the job's history or an equal share."""
        cpus, memory, source = self.share
        if profile.cpus is not None:
            cpus, memory, source = profile.cpus, profile.memory_bytes or memory, SizeSource.LEARNED
        elif profile.memory_bytes and profile.memory_bytes > memory:
            # The job outgrew its share before it had run often enough to be learned.
            memory, source = profile.memory_bytes, SizeSource.LEARNED
        size = JobSize(cpus, memory, source)
        for declared, source in ((host, SizeSource.HOST), (pool, SizeSource.POOL)):
            if declared.cpus or declared.memory:
                cpus = declared.cpus or self.cpus_charged(size)
                size = JobSize(cpus, declared.memory or size.memory_bytes, source)
        return size

    def cpus_charged(self, size: JobSize) -> float:
        """A build uses every core that it finds, so a learned mean is charged one share at most.

        A person who sets `total_cpus` asks for the full mean to be charged.
        """
        if size.source is SizeSource.LEARNED and not self.cpus_are_set and self.share.cpus:
            return min(size.cpus, self.share.cpus)
        return size.cpus

    @property
    def light_below(self) -> float:
        return self.share.cpus / 2

    def is_light(self, size: JobSize) -> bool:
        return size.cpus < self.light_below

    @lru_cache(maxsize=4096)  # noqa: B019 - A capacity is small, and never changes.
    def request(self, size: JobSize, gpus: int | None = 0, use: Use | None = None) -> Request:
        """Charge a job its size, or its `use` where that is more. `gpus=None` asks for one GPU."""
        is_guess = size.source is SizeSource.SHARE
        if use:
            # A job of unknown size keeps to its share of the CPUs, as it would to a slot.
            cpus = size.cpus if is_guess else max(size.cpus, use.cpus or 0)
            size = JobSize(cpus, max(size.memory_bytes, use.memory_bytes), size.source)
        amounts = {limit: n for limit in self.limits if (n := self._amount(limit, size, gpus))}
        shares = frozenset(limit for limit in amounts if self._is_share(limit, size))
        return Request(size, amounts, shares, _unused(amounts, use) if use and is_guess else {})

    def _amount(self, limit: Limit, size: JobSize, gpus: int | None) -> float:
        match limit.resource:
            case Resource.MEMORY:
                return size.memory_bytes
            case Resource.CPUS:
                return 0 if self.is_light(size) else self.cpus_charged(size)
            case Resource.LIGHT_CPUS:
                return size.cpus if self.is_light(size) else 0
            case Resource.GPUS:
                return min(1, limit.total) if gpus is None else gpus
        return 1

    def _is_share(self, limit: Limit, size: JobSize) -> bool:
        is_guess = size.source is SizeSource.SHARE
        if limit.resource is Resource.CPUS:
            return is_guess or self.cpus_charged(size) < size.cpus
        return limit.resource is Resource.JOBS or (limit.resource is Resource.MEMORY and is_guess)


def _unused(amounts: Amounts, use: Use) -> Amounts:
    measured = {Resource.MEMORY: use.memory_bytes, Resource.CPUS: use.cpus}
    return {
        limit: max(0.0, amount - in_use)
        for limit, amount in amounts.items()
        if (in_use := measured.get(limit.resource)) is not None
    }


@dataclass(frozen=True, slots=True)
class Ledger:
    """The sum of the requests of the jobs that have room."""

    used: Amounts = field(default_factory=dict)
    unused: Amounts = field(default_factory=dict)

    def plus(self, *requests: Request) -> Self:
        return self._with(requests, 1)

    def minus(self, *requests: Request) -> Self:
        return self._with(requests, -1)

    def _with(self, requests: Iterable[Request], sign: int) -> Self:
        used, unused = dict(self.used), dict(self.unused)
        for request in requests:
            for limit, amount in request.amounts.items():
                used[limit] = used.get(limit, 0) + sign * amount
            for limit, amount in request.unused.items():
                unused[limit] = unused.get(limit, 0) + sign * amount
        return type(self)(used, unused)

    def free(self, resource: Resource, request: Request) -> float | None:
        """Return what is left of a resource, or None if the request is not charged for it."""
        limits = (limit for limit in request.amounts if limit.resource is resource)
        return min((max(0, each.total - self.used.get(each, 0)) for each in limits), default=None)

    def loan(self, limit: Limit) -> float:
        """Return how far small jobs may exceed a limit, thanks to jobs whose size is a guess."""
        return min(limit.overcommit, self.unused.get(limit, 0))

    def shortfalls(self, request: Request) -> list[Shortfall]:
        """Return every limit that binds. The job fits if there is none."""
        found = [
            Shortfall(limit, needs, self.used.get(limit, 0))
            for limit, needs in request.amounts.items()
            if not self._fits(request, limit)
        ]
        return [each for each in found if not _follows_a_count(each, found, request)]

    def _fits(self, request: Request, limit: Limit) -> bool:
        used = self.used.get(limit, 0)
        if used < _ROUNDING and limit.resource is not Resource.GPUS:
            return (
                True  # A job that is larger than the limit's total may run when nothing else does.
            )
        over = used + request.amounts[limit] - limit.total - _ROUNDING
        return over <= 0 or (over <= self.loan(limit) and self._may_borrow(request))

    def _may_borrow(self, request: Request) -> bool:
        """A job may borrow if its size is known, and all its memory fits in what can be lent."""
        return request.size.source is not SizeSource.SHARE and any(
            limit.resource is Resource.MEMORY and needs <= self.loan(limit)
            for limit, needs in request.amounts.items()
        )


def _follows_a_count(shortfall: Shortfall, others: list[Shortfall], request: Request) -> bool:
    """Say whether a limit is only full of equal shares, which a higher count would make smaller."""
    return shortfall.limit in request.shares and any(
        other is not shortfall
        and other.limit.resource.counts_jobs
        and math.isclose(shortfall.used, shortfall.needs * other.used)
        for other in others
    )
