"""Works out a job's size on demand, since few sizes in a long queue are ever read."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from app.model.job import Job
from app.model.size import JobSize
from app.planner.limits.sizes import Sizer
from app.planner.routing.job_groups import JobGroup
from app.planner.snapshot import Snapshot


class JobSizes(Mapping[int, JobSize]):
    """Maps a job's id to its size on its runner's host, or on the first host that it may use."""

    def __init__(self, snapshot: Snapshot, groups: list[JobGroup], sizer: Sizer) -> None:
        self._snapshot = snapshot
        self._groups = groups
        self._sizer = sizer

    @cached_property
    def _places(self) -> dict[int, tuple[Job, str | None, str]]:
        places: dict[int, tuple[Job, str | None, str]] = {}
        for group in self._groups:
            for runner in group.fitting[:1]:
                places |= {job.id: (job, runner.pool, runner.host) for job in group.jobs}
            for first in group.candidates[:1]:
                places |= {job.id: (job, first.name, first.first_host) for job in group.jobs}
        for runner in self._snapshot.runners:
            if job := self._sizer.job_of(runner):
                places[job.id] = job, runner.pool, runner.host
        return {id: place for id, place in places.items() if place[2] in self._sizer.capacities}

    def __getitem__(self, job_id: int) -> JobSize:
        job, pool, host = self._places[job_id]
        return self._sizer.size(self._snapshot.profile_of(job), pool, host)

    def __iter__(self) -> Iterator[int]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
