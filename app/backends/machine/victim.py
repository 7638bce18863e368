"""Which job ends when memory runs out, and how soon to look again. No I/O."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

MACHINE = "machine"  # the scope that holds every job; any other scope is a cgroup's folder

# The runner gives each step this variable's value as its oom_score_adj, and otherwise 500.
STEP_SCORE_VARIABLE = "PIPELINE_JOB_OOMSCOREADJ"
VICTIM_SCORE = 1000

FASTEST_GROWTH = 6 * 10**9  # bytes a second, about what earlyoom assumes
SHORTEST_WAIT, LONGEST_WAIT = 0.02, 1.0


class Headroom(NamedTuple):
    """The memory of the machine, or of a cgroup that has a limit."""

    total: int
    available: int  # with cached files and free swap

    @property
    def reserve(self) -> int:
        """With less than this available, programs are evicted from the cache as they run."""
        return min(self.total // 25, 500 * 10**6)

    @property
    def has_run_out(self) -> bool:
        return self.available < self.reserve

    @property
    def is_low(self) -> bool:
        return self.available < 3 * self.reserve

    @property
    def is_tight(self) -> bool:
        """From here on, jobs could use it up before their next regular sample."""
        return self.available < min(self.total / 2, FASTEST_GROWTH * LONGEST_WAIT)


class Candidate(NamedTuple):
    runner: str
    excess: float  # its job's use less its size, in bytes
    scopes: Collection[str]  # whose memory it uses


def choose_victim(candidates: Iterable[Candidate], short: Collection[str]) -> Candidate | None:
    """Return the job that is furthest over its size, among those in a scope that is `short`."""
    over = (job for job in candidates if job.excess > 0 and not set(short).isdisjoint(job.scopes))
    return max(over, key=lambda job: (job.excess, job.runner), default=None)


def oom_score_adj(size: int, total: int) -> int:
    """Kubernetes derives the same figure from a Pod's request.

    The kernel kills the process with the most memory plus `oom_score_adj` thousandths of the
    total. With this figure that is the process furthest over its job's size, and a process within
    its size always ranks below one that has `VICTIM_SCORE`. The kernel does not add up a job's
    processes, so this alone misses a job that overruns with many small ones.
    """
    return min(max(3, VICTIM_SCORE - 1000 * size // total), VICTIM_SCORE - 1)


def time_to_next_look(available: float) -> float:
    return min(max(SHORTEST_WAIT, available / FASTEST_GROWTH), LONGEST_WAIT)
