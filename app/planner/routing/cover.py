"""Setting queued jobs against the runners that exist, so that no job counts twice.

The pairing is only a count: GitHub decides which job a runner really takes.
"""

from collections import defaultdict

from app.model.directory import Certainty, Coverage, Target
from app.model.labels import fits
from app.model.reason import because
from app.model.runner import UNLEARNED_LIMIT, Runner, State
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.supply import Supply
from app.planner.snapshot import Snapshot

CLOCK_SLACK = 2.0  # GitHub gives its times in whole seconds
_NEVER_READ = Coverage()


def cover(groups: list[JobGroup], snapshot: Snapshot, supply: Supply) -> dict[str, JobGroup]:
    """Answer as many jobs as possible, and return the group that each runner covers, by key."""
    if supply.unlearned:
        _cover_with_unlearned(groups, snapshot, supply.unlearned)
    covering = _match([group for group in groups if group.need and group.able])
    for key, group in covering.items():
        group.answer(_coming(supply.ready[key], group, snapshot))
    return covering


def _cover_with_unlearned(
    groups: list[JobGroup], snapshot: Snapshot, runners: list[Runner]
) -> None:
    nearby: dict[Target, list[JobGroup]] = defaultdict(list)
    for group in groups:
        for target in group.repo.targets:
            nearby[target].append(group)
    for runner in runners:
        for group in nearby[runner.target]:
            if not group.withheld and _may_have_taken(runner, group, snapshot):
                reason = because("probably-taken", runner=runner.name)
                group.answer(Wait(Cause.STARTING, reason, group.pool))
                break


def _may_have_taken(runner: Runner, group: JobGroup, snapshot: Snapshot) -> bool:
    taken_at = runner.last_job_at or 0
    poll = snapshot.coverage.get(group.repo.id, _NEVER_READ)
    # A capped poll may have skipped the job that it took.
    skipped = poll.certainty is Certainty.AT_LEAST and snapshot.now < taken_at + UNLEARNED_LIMIT
    return (
        group.need > 0
        and fits(group.labels, runner.labels)
        and snapshot.queued_at(group.next_job) <= taken_at + CLOCK_SLACK
        and (poll.read_at < taken_at or skipped)
    )


def _match(groups: list[JobGroup]) -> dict[str, JobGroup]:
    """A maximum matching. A greedy one would launch again for jobs that it launched for before."""
    covering: dict[str, JobGroup] = {}
    exhausted: set[int] = set()
    for group in sorted(groups, key=lambda g: (g.withheld, len(g.candidates), len(g.able))):
        if group.reach in exhausted:
            continue
        free = [runner.key for runner in group.able if runner.key not in covering][: group.need]
        covering.update(dict.fromkeys(free, group))
        if not all(_reassign(group, covering, set()) for _ in range(group.need - len(free))):
            exhausted.add(group.reach)
    return covering


def _reassign(group: JobGroup, covering: dict[str, JobGroup], tried: set[int]) -> bool:
    """Find `group` one more runner, moving other groups to their own alternatives if need be."""
    tried.add(group.reach)  # a group with the same choices has nothing new to try
    for key in sorted((runner.key for runner in group.able), key=covering.__contains__):
        holder = covering.get(key)
        if holder is None or (holder.reach not in tried and _reassign(holder, covering, tried)):
            covering[key] = group
            return True
    return False


def _coming(runner: Runner, group: JobGroup, snapshot: Snapshot) -> Wait:
    pool, name, host = runner.pool or group.pool, runner.name, runner.host
    if runner.state is State.IDLE:
        return Wait(Cause.STARTING, because("runner-listening", runner=name), pool)
    if blocked := snapshot.hosts[host].report.blocked:
        reason = because("runner-stuck", runner=name, host=host, problem=blocked)
        return Wait(Cause.HOST_LIMIT, reason, pool)
    return Wait(Cause.STARTING, because("runner-starting", runner=name, host=host), pool)
