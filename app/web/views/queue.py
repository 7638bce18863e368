"""Groups waiting jobs by cause, and within a cause by what there is to say about them."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache

from app.model.job import Job
from app.model.labels import Labels
from app.model.reason import Reason
from app.planner.result import Cause, Wait
from app.status.causes import CAUSES
from app.status.queue import JobStates
from app.status.wording import next_step


@dataclass
class AlikeJobs:
    """These jobs wait for the same reason, and have the same next step."""

    jobs: list[Job] = field(default_factory=list)
    evidence_differs: bool = False  # The reasons differ in a name or a figure.


def by_cause(
    jobs: Iterable[Job], states: JobStates, position_of: Callable[[Job], int | None]
) -> dict[Cause, list[AlikeJobs]]:
    """The most serious cause comes first, and within a group the job that should start first."""
    groups: dict[Cause, dict[Hashable, AlikeJobs]] = defaultdict(dict)
    first_leaves: dict[Hashable, tuple[Reason, ...]] = {}
    # A plan gives many jobs the same reason, and walking or even hashing a reason is slow.
    placed: dict[Hashable, AlikeJobs] = {}
    step_for = cache(next_step)

    def group_for(why: Wait, labels: Labels) -> AlikeJobs:
        leaves = tuple(why.reason.leaves())
        # Each set of labels that matches nothing is a mistake of its own, with its own likely typo.
        kind = labels if why.cause is Cause.LABEL_MISMATCH else tuple(leaf.code for leaf in leaves)
        key = why.cause, step_for(why.reason), kind
        group = groups[why.cause].setdefault(key, AlikeJobs())
        group.evidence_differs |= first_leaves.setdefault(key, leaves) != leaves
        return group

    for job in sorted(jobs, key=lambda job: (position_of(job) or math.inf, job.queued_at, job.id)):
        if why := states.wait_of(job):
            if (same := (why.cause, id(why.reason), job.labels)) not in placed:
                placed[same] = group_for(why, job.labels)
            placed[same].jobs.append(job)
    return {cause: list(groups[cause].values()) for cause in CAUSES if cause in groups}
