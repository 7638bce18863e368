"""Setting queued jobs against the runners that exist, so that no job counts twice.

The pairing is only a count: GitHub decides which job a runner really takes.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from app.model.labels import Labels, fits
from app.model.roster import Coverage, Target
from app.model.runner import Kind, Runner, State
from app.planner.lanes import Lane
from app.planner.result import Cause, HostLoad, Wait
from app.planner.routes import NOTHING_TO_DO
from app.planner.snapshot import Snapshot

CLOCK_SLACK = 2.0  # GitHub gives its times in whole seconds
_NEVER_READ = Coverage()


class Supply:
    """The runners that exist, looked up by the jobs that they fit."""

    def __init__(
        self, snapshot: Snapshot, hosts: Mapping[str, HostLoad], leaving: Collection[str]
    ) -> None:
        self.by_target: dict[Target, list[Runner]] = {}
        self.ready: dict[str, Runner] = {}  # those that can take a job, by key
        self.unlearned: list[Runner] = []  # took a job, but which one is not yet known
        for runner in snapshot.runners:
            took_a_job = runner.state in (State.BUSY, State.GONE) and runner.last_job_at is not None
            if took_a_job and runner.job_id is None:
                self.unlearned.append(runner)
            if runner.state is not State.GONE:
                self.by_target.setdefault(runner.target, []).append(runner)
            if runner.can_take_a_job and runner.name not in leaving:
                host = hosts.get(runner.host)
                if host and (not host.down or runner.kind is Kind.ADOPTED):
                    self.ready[runner.key] = runner
        self._fitting: dict[tuple[Target, Labels], list[Runner]] = {}

    def around(self, lane: Lane) -> list[Target]:
        """The targets with runners that this lane's repo can use."""
        return [target for target in lane.repo.targets if target in self.by_target]

    def fitting(self, lane: Lane) -> list[Runner]:
        """In any state, and whether or not their pool may serve the lane."""
        runners: list[Runner] = []
        for target in self.around(lane):
            key = (target, lane.labels)
            if key not in self._fitting:
                nearby = self.by_target[target]
                self._fitting[key] = [r for r in nearby if fits(lane.labels, r.labels)]
            runners += self._fitting[key]
        return runners

    def candidates(self, lane: Lane) -> list[Runner]:
        """Those that could take one of the lane's jobs, the least special first."""
        pools = {None, *(route.offer.name for route in lane.routes)}
        able = (r for r in self.fitting(lane) if r.pool in pools and r.key in self.ready)
        return sorted(able, key=lambda r: (len(r.labels), r.state is not State.IDLE))


def cover(lanes: list[Lane], snapshot: Snapshot, supply: Supply) -> dict[str, Lane]:
    """Answer as many jobs as possible, and return the lane that each runner covers, by key."""
    if supply.unlearned:
        _cover_with_unlearned(lanes, snapshot, supply.unlearned)
    covering = _match([lane for lane in lanes if lane.need], supply) if supply.ready else {}
    for key, lane in covering.items():
        lane.answers.append(_coming(supply.ready[key], lane, snapshot))
    return covering


def _cover_with_unlearned(lanes: list[Lane], snapshot: Snapshot, runners: list[Runner]) -> None:
    nearby: dict[Target, list[Lane]] = defaultdict(list)
    for lane in lanes:
        for target in lane.repo.targets:
            nearby[target].append(lane)
    for runner in runners:
        for lane in nearby[runner.target]:
            if not lane.held and _may_have_taken(runner, lane, snapshot):
                detail = f"Runner {runner.name} has just taken a job, probably this one."
                lane.answers.append(Wait(Cause.STARTING, detail, NOTHING_TO_DO, lane.pool))
                break


def _may_have_taken(runner: Runner, lane: Lane, snapshot: Snapshot) -> bool:
    taken_at = runner.last_job_at or 0
    return (
        lane.need > 0
        and fits(lane.labels, runner.labels)
        and snapshot.queued_at(lane.next_job) <= taken_at + CLOCK_SLACK
        and snapshot.coverage.get(lane.repo.id, _NEVER_READ).read_at < taken_at
    )


def _match(lanes: list[Lane], supply: Supply) -> dict[str, Lane]:
    """A maximum matching. A greedy one would launch again for jobs that it launched for before."""
    shared: dict[object, list[str]] = {}  # lanes of an organization often have the same choices
    choices: dict[Lane, list[str]] = {}
    for lane in lanes:
        if targets := supply.around(lane):
            alike = (lane.labels, *targets, *(route.offer.name for route in lane.routes))
            if alike not in shared:
                shared[alike] = [runner.key for runner in supply.candidates(lane)]
            choices[lane] = shared[alike]

    covering: dict[str, Lane] = {}
    exhausted: set[int] = set()
    for lane in sorted(choices, key=lambda lane: (lane.held, len(lane.routes), len(choices[lane]))):
        if id(choices[lane]) in exhausted:
            continue
        free = [key for key in choices[lane] if key not in covering][: lane.need]
        covering.update(dict.fromkeys(free, lane))
        if not all(_reassign(lane, choices, covering, set()) for _ in range(lane.need - len(free))):
            exhausted.add(id(choices[lane]))
    return covering


def _reassign(
    lane: Lane, choices: Mapping[Lane, list[str]], covering: dict[str, Lane], tried: set[Lane]
) -> bool:
    """Find `lane` one more runner, moving other lanes to their own alternatives if need be."""
    tried.add(lane)
    for key in sorted(choices[lane], key=covering.__contains__):
        holder = covering.get(key)
        if holder is None or (holder not in tried and _reassign(holder, choices, covering, tried)):
            covering[key] = lane
            return True
    return False


def _coming(runner: Runner, lane: Lane, snapshot: Snapshot) -> Wait:
    pool = runner.pool or lane.pool
    if runner.state is State.IDLE:
        detail = f"Runner {runner.name} is listening, and GitHub should hand it a job any moment."
    elif blocked := snapshot.hosts[runner.host].report.blocked:
        detail = f"Runner {runner.name} is stuck on {runner.host}: {blocked}"
        return Wait(Cause.HOST_LIMIT, detail, f"Put that right on {runner.host}.", pool)
    else:
        detail = f"Runner {runner.name} is starting on {runner.host}."
    return Wait(Cause.STARTING, detail, NOTHING_TO_DO, pool)
