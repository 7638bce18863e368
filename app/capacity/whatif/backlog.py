"""A replay's waiting jobs, and the few of them that the next plan could act on.

Repos that ask one pool for the same labels differ only in whose turn it is. So a plan needs the
repos that have runners, and the first few of each such group, however many more wait behind them.
"""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from app.capacity.whatif.scenario import QueueKind, Scenario
from app.model.job import Job
from app.model.labels import Labels
from app.model.runner import Runner, State
from app.model.size import UNKNOWN, kind_of
from app.model.spec import Kind
from app.settings.priorities import priority_of

SIZED_REPOS = 32  # whose jobs a plan sees at least, since a small one may pass from far behind

K = TypeVar("K")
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
        self._places[place[-1]] = place
        insort(self._order, place)

    def discard(self, repo_id: int) -> None:
        if place := self._places.pop(repo_id, None):
            del self._order[bisect_left(self._order, place)]


class _Class(NamedTuple):
    """What tells one repo's jobs apart, for the planner."""

    labels: Labels
    priority: int
    size: object


class Backlog:
    def __init__(self, scenario: Scenario, not_yet: NotYet) -> None:
        self.queues: dict[int, dict[Labels, deque[Job]]] = {}  # by repo id; none is empty
        self._scenario = scenario
        self._not_yet = not_yet
        self._has_priorities = bool(scenario.settings.priorities)
        self._has_classes = self._has_priorities or scenario.is_sized
        self._classes: dict[int, dict[_Class, deque[Job]]] = defaultdict(dict)  # by repo id
        self._served_at: dict[int, float] = {}
        # By pool and labels, in the planner's orders; and by organization, in GitHub's.
        self._turns: dict[tuple[str, Labels], dict[object, _RepoOrder]] = defaultdict(
            lambda: defaultdict(_RepoOrder)
        )
        self._oldest: dict[int, dict[QueueKind, _RepoOrder]] = defaultdict(
            lambda: defaultdict(_RepoOrder)
        )
        self._orders_of: dict[int, list[_RepoOrder]] = {}  # by repo id
        self._vetted: dict[int, set[str]] = defaultdict(set)  # pools, by repo id

    def add(self, job: Job) -> None:
        queue = self.queues.setdefault(job.repo_id, {}).setdefault(job.labels, deque())
        queue.append(job)
        is_news = len(queue) <= self._scenario.margin  # past that, it is a burst already
        if self._has_classes:
            alike = self._classes[job.repo_id].setdefault(self._class_of(job), deque())
            alike.append(job)
            is_news |= self._has_priorities and len(alike) == 1
        if is_news:
            self.line_up(job.repo_id)

    def take_for(self, runner: Runner) -> Job | None:
        """Remove the oldest job that fits."""
        fitting = (job for job in self._heads(runner) if self._scenario.takes(runner, job))
        job = min(fitting, key=lambda job: job.id, default=None)
        if job:
            _pop_first(self.queues, job.repo_id, job.labels)
            if self._has_classes:
                _pop_first(self._classes, job.repo_id, self._class_of(job))
            self.line_up(job.repo_id)
        return job

    def _heads(self, runner: Runner) -> Iterator[Job]:
        if runner.target.scope == "repo":
            return (queue[0] for queue in self.queues.get(runner.target.id, {}).values())
        kinds = self._oldest[runner.target.id].items()
        return (self.queues[id][kind.labels][0] for kind, ids in kinds for id in islice(ids, 1))

    def served(self, repo_id: int, now: float) -> None:
        self._served_at[repo_id] = now
        self.line_up(repo_id)

    def line_up(self, repo_id: int) -> None:
        """Give a repo its places anew, also where it had stood aside."""
        self._vetted.pop(repo_id, None)
        for order in self._orders_of.pop(repo_id, ()):
            order.discard(repo_id)
        for order, first, second in self._places(repo_id) if repo_id in self.queues else ():
            order.put((first, second, repo_id))
            self._orders_of.setdefault(repo_id, []).append(order)

    def _places(self, repo_id: int) -> Iterator[tuple[_RepoOrder, float, float]]:
        queues, served_at = self.queues[repo_id], self._served_at.get(repo_id, 0)
        oldest = min(queue[0].queued_at for queue in queues.values())
        for labels, queue in queues.items():
            kind = self._scenario.kind_of_queue(repo_id, labels)
            for pool in kind.pools:
                orders = self._turns[pool, labels]
                yield orders[None], served_at, oldest
                for priority, queued_at in self._oldest_by_priority(repo_id, labels).items():
                    yield orders[priority, "turn"], served_at, oldest
                    yield orders[priority, "age"], queued_at, 0  # waiting raises a priority
            if owner := self._scenario.runner_org(repo_id):
                yield self._oldest[owner][kind], queue[0].id, 0

    def _oldest_by_priority(self, repo_id: int, labels: Labels) -> dict[int, float]:
        classes = self._classes[repo_id].items() if self._has_priorities else ()
        heads = [(of.priority, jobs[0].queued_at) for of, jobs in classes if of.labels == labels]
        return dict(sorted(heads, reverse=True))

    def front(self, runners: Collection[Runner]) -> list[Job]:
        """Enough jobs to fill every free slot, be a burst and cover every runner that has none."""
        jobless = [runner for runner in runners if runner.state is not State.BUSY]
        # Unlike a runner that is starting, an idle one may give up its slot.
        starting = sum(r.state is State.STARTING and r.kind is Kind.EPHEMERAL for r in jobless)
        taken = len(runners) - len(jobless) + starting
        more = max(0, self._scenario.slots - taken) + self._scenario.margin
        depth, count = more + len(jobless), more + sum(r.target.scope == "org" for r in jobless)
        count = max(count, SIZED_REPOS) if self._scenario.is_sized else count

        supplied = {r.target.id for r in runners if r.target.scope == "repo"}
        for (pool, _), orders in list(self._turns.items()):
            for order in orders.values() if pool in self._scenario.paced else ():
                while len(order) > count and self._vet(pool, _first(order, count, supplied), depth):
                    pass
        lines = [order for orders in self._turns.values() for order in orders.values()]
        lines += (order for orders in self._oldest.values() for order in orders.values())
        next_up = [_first(order, count, supplied) for order in lines if order]
        if all(len(ids) == count for ids in next_up) and not (self._has_classes or self._oldest):
            # Every free slot goes to a repo that has no runner.
            supplied = {runner.target.id for runner in jobless if runner.state is State.IDLE}
        repos = (id for id in supplied.union(*next_up) if id in self.queues)
        return sorted((job for id in repos for job in self._jobs(id, depth)), key=lambda j: j.id)

    def _vet(self, pool: str, repos: list[int], depth: int) -> bool:
        """Queues that cannot use their turn stand aside. False if all of these were vetted."""
        new = [id for id in repos if pool not in self._vetted[id]]
        for id in new:
            self._vetted[id].add(pool)
            for labels in self._not_yet(pool, self._jobs(id, depth)):
                for order in self._turns[pool, labels].values():
                    order.discard(id)
        return bool(new)

    def _jobs(self, repo_id: int, depth: int) -> list[Job]:
        """The largest job and the most urgent count for their queue, however far back they are."""
        jobs = [job for queue in self.queues[repo_id].values() for job in islice(queue, depth)]
        if classes := self._classes.get(repo_id):
            shown = {job.id for job in jobs}
            jobs += (alike[0] for alike in classes.values() if alike[0].id not in shown)
        return jobs

    def _class_of(self, job: Job) -> _Class:
        scenario = self._scenario
        name, run = scenario.directory.repos[job.repo_id].name, scenario.runs[job.run_id]
        priority = priority_of(scenario.settings.priorities, job, name, run)
        return _Class(job.labels, priority, scenario.profiles.get(kind_of(job), UNKNOWN)[:2])


def _pop_first(by_repo: dict[int, dict[K, deque[Job]]], repo_id: int, key: K) -> None:
    queues = by_repo[repo_id]
    queues[key].popleft()
    if not queues[key]:
        del queues[key]
    if not queues:
        del by_repo[repo_id]


def _first(order: _RepoOrder, count: int, but: Collection[int]) -> list[int]:
    return list(islice((id for id in order if id not in but), count))
