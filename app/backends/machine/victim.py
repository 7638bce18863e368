"""Decides which job ends when memory runs out, and when to check again. This module does no I/O."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

MACHINE = "machine"  # This scope holds every job. Any other scope is a cgroup's folder.

# The runner gives each step this variable's value as its oom_score_adj, and otherwise 500.
STEP_SCORE_VARIABLE = "PIPELINE_JOB_OOMSCOREADJ"
VICTIM_SCORE = 1000

# A job can take this many bytes a second, which is about what earlyoom assumes.
FASTEST_GROWTH = 6 * 10**9
SHORTEST_WAIT, LONGEST_WAIT = 0.02, 1.0


class Headroom(NamedTuple):
    """This is the memory of the machine, or of a cgroup that has a limit."""

    total: int
    available: int  # This includes cached files and free swap.

    @property
    def reserve(self) -> int:
        """Return the headroom below which running programs are evicted from the page cache."""
        return min(self.total // 25, 500 * 10**6)

    @property
    def has_run_out(self) -> bool:
        return self.available < self.reserve

    @property
    def is_low(self) -> bool:
        return self.available < 3 * self.reserve

    @property
    def is_tight(self) -> bool:
        """Tell whether jobs could use up the available memory before their next regular sample."""
        return self.available < min(self.total / 2, FASTEST_GROWTH * LONGEST_WAIT)


class Candidate(NamedTuple):
    runner: str
    excess: float  # The job uses this many bytes more than its size.
    scopes: Collection[str]  # The job uses the memory of these scopes.


def choose_victim(candidates: Iterable[Candidate], short: Collection[str]) -> Candidate | None:
    """Return the job that is furthest over its size, among those in a scope that is `short`."""
    over = (job for job in candidates if job.excess > 0 and not set(short).isdisjoint(job.scopes))
    return max(over, key=lambda job: (job.excess, job.runner), default=None)


def oom_score_adj(size: int, total: int) -> int:
    """Return the score for a job of this size, as Kubernetes derives it from a Pod's request.

    The kernel kills the process with the most memory plus `oom_score_adj` thousandths of the total.
    With this score, that is the process furthest over its job's size, and a process within its size
    always ranks below a process that has `VICTIM_SCORE`. The kernel does not add up a job's
    processes, so the score alone misses a job that overruns with many small processes.
    """
    return min(max(3, VICTIM_SCORE - 1000 * size // total), VICTIM_SCORE - 1)


def time_to_next_look(available: float) -> float:
    return min(max(SHORTEST_WAIT, available / FASTEST_GROWTH), LONGEST_WAIT)
