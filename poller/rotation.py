"""Chooses the runs of a repo whose jobs are read in this poll.

New runs go first, and then the runs read longest ago, so a capped poll goes on where the last poll
stopped. Runs that show no work are read less often and have a cap of their own, so they cannot
crowd out runs that have work.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from app.github.reader import Query
from app.model.job import Run, Status

JOB_PAGES = 3  # A poll reads at most this many pages of a run. A full matrix is 256 jobs.
_STUCK_AFTER = 60.0  # A run that shows no work for this long is read less often.
_LONGEST_BACK_OFF = 1800.0


class RunKind(Enum):
    QUEUED = auto()
    IN_PROGRESS = auto()
    HELD = auto()  # The run is waiting or pending.
    UNLISTED = auto()  # We know of open jobs in the run, but no listing shows the run.
    STUCK = auto()


CAPS = {
    RunKind.QUEUED: 50,
    RunKind.IN_PROGRESS: 30,
    RunKind.HELD: 20,
    RunKind.UNLISTED: 30,
    RunKind.STUCK: 10,
}
_KINDS = {Status.QUEUED: RunKind.QUEUED, Status.IN_PROGRESS: RunKind.IN_PROGRESS}


@dataclass(slots=True)
class Visit:
    run_id: int
    listed: Run | None  # This is the run as this poll's listings show it.
    read_at: float = -math.inf
    empty_since: float | None = None
    resume: Query | None = None  # A capped read stopped at this page of jobs.

    @property
    def kind(self) -> RunKind:
        if self.empty_since is not None and self.read_at - self.empty_since > _STUCK_AFTER:
            return RunKind.STUCK
        return _KINDS.get(self.listed.status, RunKind.HELD) if self.listed else RunKind.UNLISTED

    def is_due(self, now: float) -> bool:
        if self.empty_since is None or self.kind is not RunKind.STUCK:
            return True
        return now - self.read_at >= min((self.read_at - self.empty_since) / 2, _LONGEST_BACK_OFF)

    def done(self, now: float, has_work: bool) -> None:
        self.read_at = now
        if has_work:
            self.empty_since = None
        elif self.empty_since is None:
            self.empty_since = now


class Rotation:
    def __init__(self) -> None:
        self._visits: dict[int, Visit] = {}

    def choose(
        self, runs: Mapping[int, Run | None], now: float, whole: bool
    ) -> tuple[list[Visit], bool]:
        """Return the visits to make, and whether a cap left any out.

        `whole` is true if all listings were read.
        """
        if whole:
            self._visits = {id: visit for id, visit in self._visits.items() if id in runs}
        due = defaultdict(list)
        for run_id, listed in runs.items():
            visit = self._visit(run_id, listed)
            if visit.is_due(now):
                due[visit.kind].append(visit)
        chosen = [v for kind in RunKind for v in sorted(due[kind], key=_urgency)[: CAPS[kind]]]
        return chosen, any(
            len(due[kind]) > CAPS[kind] for kind in RunKind if kind is not RunKind.STUCK
        )

    def _visit(self, run_id: int, listed: Run | None) -> Visit:
        visit = self._visits.setdefault(run_id, Visit(run_id, listed))
        if listed and listed != visit.listed:
            visit.empty_since = None
        visit.listed = listed
        return visit


def _urgency(visit: Visit) -> tuple[float, float]:
    return visit.read_at, -visit.listed.updated_at if visit.listed else 0
