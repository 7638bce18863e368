"""A replay's waiting jobs, and the few of them that the next plan could act on.

Repos that ask one pool for the same labels differ only in whose turn it is. So a plan needs the
repos that have runners, and the first few of each such group, however many more wait behind them.
"""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from app.capacity.whatif.scenario import QueueKind, Scenario
from app.model.job import Job
from app.model.labels import Labels
from app.model.runner import Runner
from app.model.size import kind_of

SIZED_REPOS = 32  # whose jobs a plan sees at least, since a small one may pass from far behind

_Rank = tuple[float, float, int]  # two keys to sort by, and a repo's id
NotYet = Callable[[str, list[Job]], set[Labels]]  # of a pool, and one repo's jobs


class _RepoOrder:
    """Repos in order."""

    def __init__(self) -> None:
        self._places: dict[int, _Rank] = {}
        self._order: list[_Rank] = []

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[int]:
        return (place[-1] for place in self._order)

    def put(self, place: _Rank) -> None:
        self.discard(place[-1])
        self._places[place[-1]] = place
        insort(self._order, place)

    def discard(self, repo_id: int) -> None:
        if place := self._places.pop(repo_id, None):
            del self._order[bisect_left(self._order, place)]


class Backlog:
    def __init__(self, scenario: Scenario) -> None:
        self.queues: dict[int, dict[Labels, deque[Job]]] = {}  # by repo id; none is empty
        self._scenario = scenario
        # In a replay with sizes: by repo id, the jobs of each label set and size, oldest first.
        self._by_size: dict[int, dict[object, deque[Job]]] = defaultdict(dict)
        self._served_at: dict[int, float] = {}
        # By pool and labels, in the planner's order; and by organization, in GitHub's.
        self._turns: dict[tuple[str, Labels], _RepoOrder] = defaultdict(_RepoOrder)
        self._oldest: dict[int, dict[QueueKind, _RepoOrder]] = defaultdict(
            lambda: defaultdict(_RepoOrder)
        )
        self._vetted: dict[int, set[str]] = defaultdict(set)  # pools, by repo id

    def add(self, job: Job) -> None:
        queue = self.queues.setdefault(job.repo_id, {}).setdefault(job.labels, deque())
        queue.append(job)
        if self._scenario.is_sized:
            self._by_size[job.repo_id].setdefault(self._size_of(job), deque()).append(job)
        if len(queue) <= self._scenario.margin:  # past that, it is a burst already
            self.line_up(job.repo_id)

    def take_for(self, runner: Runner) -> Job | None:
        """Remove the oldest job that fits."""
        fitting = (job for job in self._heads(runner) if self._scenario.takes(runner, job))
        job = min(fitting, key=lambda job: job.id, default=None)
        if job:
            queues = self.queues[job.repo_id]
            queues[job.labels].popleft()
            if sizes := self._by_size.get(job.repo_id):
                sizes[size := self._size_of(job)].popleft()
                if not sizes[size]:
                    del sizes[size]
            if not queues[job.labels]:
                self._drop(job.repo_id, job.labels)
            self.line_up(job.repo_id)
        return job

    def _heads(self, runner: Runner) -> Iterator[Job]:
        if runner.target.scope == "repo":
            return (queue[0] for queue in self.queues.get(runner.target.id, {}).values())
        kinds = self._oldest[runner.target.id].items()
        return (self.queues[id][kind.labels][0] for kind, ids in kinds for id in islice(ids, 1))

    def _drop(self, repo_id: int, labels: Labels) -> None:
        kind = self._scenario.kind_of_queue(repo_id, labels)
        for pool in kind.pools:
            self._turns[pool, labels].discard(repo_id)
        if owner := self._scenario.runner_org(repo_id):
            self._oldest[owner][kind].discard(repo_id)
        del self.queues[repo_id][labels]
        if not self.queues[repo_id]:
            del self.queues[repo_id]

    def served(self, repo_id: int, now: float) -> None:
        self._served_at[repo_id] = now
        self.line_up(repo_id)

    def line_up(self, repo_id: int) -> None:
        """Give a repo its places anew, also where it had stood aside."""
        self._vetted.pop(repo_id, None)
        queues = self.queues.get(repo_id, {})
        oldest = min((queue[0].queued_at for queue in queues.values()), default=0)
        for labels, queue in queues.items():
            kind = self._scenario.kind_of_queue(repo_id, labels)
            for pool in kind.pools:
                self._turns[pool, labels].put((self._served_at.get(repo_id, 0), oldest, repo_id))
            if owner := self._scenario.runner_org(repo_id):
                self._oldest[owner][kind].put((queue[0].id, 0, repo_id))

    def front(self, depth: int, supplied: Collection[int], not_yet: NotYet) -> list[Job]:
        """The first `depth` jobs of each queue of the `supplied` repos, and of those next up."""
        repos = {id for id in supplied if id in self.queues}
        count = max(depth, SIZED_REPOS) if self._scenario.is_sized else depth
        for (pool, _), order in list(self._turns.items()):
            if len(order) > count and pool in self._scenario.paced:
                while self._vet(pool, list(_first(order, count, supplied)), depth, not_yet):
                    pass
            repos.update(_first(order, count, supplied))
        for kinds in self._oldest.values():
            repos.update(id for order in kinds.values() for id in _first(order, count, supplied))
        return sorted((job for id in repos for job in self._jobs(id, depth)), key=lambda j: j.id)

    def _vet(self, pool: str, repos: list[int], depth: int, not_yet: NotYet) -> bool:
        """Queues that cannot use their turn stand aside. False if all of these were vetted."""
        new = [id for id in repos if pool not in self._vetted[id]]
        for id in new:
            self._vetted[id].add(pool)
            for labels in not_yet(pool, self._jobs(id, depth)):
                self._turns[pool, labels].discard(id)
        return bool(new)

    def _jobs(self, repo_id: int, depth: int) -> list[Job]:
        """A runner is charged for the largest job that it could get, however far back that is."""
        jobs = [job for queue in self.queues[repo_id].values() for job in islice(queue, depth)]
        if sizes := self._by_size.get(repo_id):
            shown = {job.id for job in jobs}
            jobs += (queue[0] for queue in sizes.values() if queue[0].id not in shown)
        return jobs

    def _size_of(self, job: Job) -> object:
        return job.labels, self._scenario.profiles[kind_of(job)][:2]


def _first(order: _RepoOrder, count: int, but: Collection[int]) -> Iterator[int]:
    return islice((id for id in order if id not in but), count)
