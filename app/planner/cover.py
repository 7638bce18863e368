"""Setting queued jobs against the runners that exist, so that no job counts twice.

The pairing is only a count: GitHub decides which job a runner really takes.
"""

from collections import defaultdict
from collections.abc import Mapping

from app.model.labels import fits
from app.model.roster import Coverage, Target
from app.model.runner import Runner, State
from app.planner.lanes import Lane
from app.planner.result import Cause, Wait
from app.planner.snapshot import Snapshot
from app.planner.supply import Supply
from app.planner.trust import NOTHING_TO_DO

CLOCK_SLACK = 2.0  # GitHub gives its times in whole seconds
_NEVER_READ = Coverage()


def cover(lanes: list[Lane], snapshot: Snapshot, supply: Supply) -> dict[str, Lane]:
    """Answer as many jobs as possible, and return the lane that each runner covers, by key."""
    if supply.unlearned:
        _cover_with_unlearned(lanes, snapshot, supply.unlearned)
    covering = _match([lane for lane in lanes if lane.need and lane.fitting], supply)
    for key, lane in covering.items():
        lane.answer(_coming(supply.ready[key], lane, snapshot))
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
                lane.answer(Wait(Cause.STARTING, detail, NOTHING_TO_DO, lane.pool))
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
        if lane.reach not in shared:
            shared[lane.reach] = [runner.key for runner in lane.candidates(supply)]
        choices[lane] = shared[lane.reach]

    covering: dict[str, Lane] = {}
    exhausted: set[object] = set()
    for lane in sorted(choices, key=lambda lane: (lane.held, len(lane.offers), len(choices[lane]))):
        if lane.reach in exhausted:
            continue
        free = [key for key in choices[lane] if key not in covering][: lane.need]
        covering.update(dict.fromkeys(free, lane))
        if not all(_reassign(lane, choices, covering, set()) for _ in range(lane.need - len(free))):
            exhausted.add(lane.reach)
    return covering


def _reassign(
    lane: Lane, choices: Mapping[Lane, list[str]], covering: dict[str, Lane], tried: set[object]
) -> bool:
    """Find `lane` one more runner, moving other lanes to their own alternatives if need be."""
    tried.add(lane.reach)  # a lane with the same choices has nothing new to try
    for key in sorted(choices[lane], key=covering.__contains__):
        holder = covering.get(key)
        if holder is None or (
            holder.reach not in tried and _reassign(holder, choices, covering, tried)
        ):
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
