"""Keeps each kind of job's profile in step with its stored runs, and raises it as a job grows."""

import asyncio
import logging
from collections.abc import Mapping

from app.capacity.sizing.profiles import RUNS_READ, PastRun, profile_of, raised
from app.capacity.usage.recorder import UsageRecorder
from app.clock import Clock, Signal
from app.demand import Demand
from app.demand.mirror import Batch
from app.model.job import Status
from app.model.size import (
    UNKNOWN,
    JobKind,
    Peaks,
    Profile,
    Smallest,
    kind_of,
    peaks_of,
    smallest_of,
)
from app.planner.snapshot import Snapshot
from app.store.errors import StoreError
from app.store.sizes import SizeStore

log = logging.getLogger(__name__)

# The usage of running jobs is saved this often. A finished job's usage is saved at once.
SAVE_INTERVAL = 15.0
PAUSE = 0.25  # This pause lets jobs that end together share one write.
KINDS_AT_ONCE = 200


async def learn(store: SizeStore, kind: JobKind, known: Profile = UNKNOWN) -> Profile:
    runs = [PastRun(*run) for run in await store.latest_runs(kind, RUNS_READ)]
    profile = profile_of(runs, known)
    if not profile.memory_bytes:
        return profile
    return profile._replace(labels=await store.latest_labels(kind))


class SizeLearner:
    def __init__(
        self, store: SizeStore, usage: UsageRecorder, demand: Demand, clock: Clock, changed: Signal
    ) -> None:
        # The mapping is replaced and never changed, because a plan may read it in a thread.
        self.profiles: Mapping[JobKind, Profile] = {}
        self.peaks: Peaks = {}
        self.smallest: Smallest = {}
        self.progress_at = clock.monotonic()
        self._store = store
        self._usage = usage
        self._demand = demand
        self._clock = clock
        self._changed = changed
        self._stale: set[JobKind] = set()
        # These are the ids of new jobs, whose kinds may have a history.
        self._unsized: set[int] = set()
        self._wake = asyncio.Event()
        # Without this lock, a profile that was being learned could overwrite its own reset.
        self._learning = asyncio.Lock()
        demand.work.on_commit(self._on_commit)

    async def load(self) -> None:
        self._keep(await self._store.load())
        jobs = self._demand.work.jobs.values()
        self._unsized |= {job.id for job in jobs if kind_of(job) not in self.profiles}
        # The last daemon may have stopped between storing a job's end and learning from it.
        self._stale |= await self._store.kinds_of_latest(KINDS_AT_ONCE)

    def observe(self, snapshot: Snapshot) -> None:
        self._usage.observe(snapshot)
        for job_id, used in self._usage.unsaved.items():
            if (job := self._demand.work.jobs.get(job_id)) is None:
                self._wake.set()
            elif used.peak_memory_bytes and not used.refusal:
                known = self.profiles.get(kind_of(job), UNKNOWN)
                if (new := raised(known, used.peak_memory_bytes, used.out_of_memory)) != known:
                    self._keep({**self.profiles, kind_of(job): new._replace(labels=job.labels)})

    async def run(self) -> None:
        while True:
            self.progress_at = self._clock.monotonic()
            try:
                await self.save()
            except StoreError as error:
                log.warning("what jobs used was not stored: %s", error)
                await self._clock.sleep(SAVE_INTERVAL)
            await self._clock.sleep(PAUSE)
            if not self._stale:
                await self._clock.wait(self._wake, SAVE_INTERVAL)

    async def save(self) -> None:
        """Store what jobs have used, and rebuild the profile of each kind that has new runs."""
        if saved := await self._usage.save():
            self._stale |= await self._store.kinds_of(saved)
        if job_ids := set(self._unsized):
            self._stale |= await self._store.kinds_with_history(job_ids)
            self._unsized -= job_ids
        async with self._learning:
            await self._learn_stale()

    async def reset(self, kind: JobKind) -> None:
        """Forget a kind's size, so that only its later runs teach it again."""
        async with self._learning:
            await self._store.reset(kind, self._clock.now())
            self._keep({**self.profiles, kind: UNKNOWN})
        self._changed.send()

    async def _learn_stale(self) -> None:
        kinds = [self._stale.pop() for _ in range(min(len(self._stale), KINDS_AT_ONCE))]
        try:
            learned = {k: await learn(self._store, k, self.profiles.get(k, UNKNOWN)) for k in kinds}
            learned = {k: p for k, p in learned.items() if p != UNKNOWN or k in self.profiles}
            if learned:
                await self._store.put(learned, self._clock.now())
        except BaseException:
            self._stale.update(kinds)
            raise
        if any(self.profiles.get(kind) != profile for kind, profile in learned.items()):
            self._keep({**self.profiles, **learned})
            self._changed.send()

    async def prune(self, before: float, limit: int) -> int:
        if gone := set(await self._store.prune(before, limit)):
            self._keep({kind: p for kind, p in self.profiles.items() if kind not in gone})
        return len(gone)

    def _keep(self, profiles: Mapping[JobKind, Profile]) -> None:
        self.profiles = profiles
        self.peaks, self.smallest = peaks_of(profiles), smallest_of(profiles)

    def _on_commit(self, batch: Batch) -> None:
        for job, timeline, _ in batch.records.values():
            if job.status is Status.COMPLETED:
                self._stale.add(kind_of(job))
            elif len(timeline) == 1 and kind_of(job) not in self.profiles:
                self._unsized.add(job.id)
        if self._stale or self._unsized:
            self._wake.set()
