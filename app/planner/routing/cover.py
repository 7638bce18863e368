"""Pairs queued jobs with the runners that exist, so that no job gets a second runner.

The pairing is only a count: GitHub decides which job a runner really takes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from app.model.directory import Certainty, Coverage, Target
from app.model.job import Job
from app.model.labels import fits
from app.model.reason import because
from app.model.runner import UNLEARNED_LIMIT, Runner, State
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.supply import Reach, Supply
from app.planner.snapshot import Snapshot

CLOCK_SLACK = 2.0  # GitHub gives its times in whole seconds.
_NEVER_READ = Coverage()


class Cover(NamedTuple):
    coming: Mapping[JobGroup, Sequence[Wait]]  # Each job that has a runner has one wait here.
    # This maps a runner's key to the group whose job the runner covers.
    groups: Mapping[str, JobGroup]


def cover(groups: Sequence[JobGroup], snapshot: Snapshot, supply: Supply) -> Cover:
    """Pair as many jobs as possible with runners."""
    coming = _probably_taken(groups, snapshot, supply.with_unknown_job)
    wanted = {g: g.runners_wanted - len(coming.get(g, ())) for g in groups if g.able}
    covering = _match(wanted)
    for key, group in covering.items():
        coming.setdefault(group, []).append(_coming(supply.ready[key], group, snapshot))
    return Cover(coming, covering)


def _probably_taken(
    groups: Sequence[JobGroup], snapshot: Snapshot, runners: list[Runner]
) -> dict[JobGroup, list[Wait]]:
    """Pair each runner whose job is not yet known with a queued job that it probably took."""
    nearby: dict[Target, list[JobGroup]] = defaultdict(list)
    for group in groups if runners else ():
        for target in group.repo.targets if group.queued and not group.withheld else ():
            nearby[target].append(group)
    taken: dict[JobGroup, list[Wait]] = {}
    for runner in runners:
        for group in nearby[runner.target]:
            count = len(taken.get(group, ()))
            if count < len(group.jobs) and _may_have_taken(runner, group.jobs[count], snapshot):
                reason = because("probably-taken", runner=runner.name)
                taken.setdefault(group, []).append(Wait(Cause.STARTING, reason, group.pool))
                break
    return taken


def _may_have_taken(runner: Runner, job: Job, snapshot: Snapshot) -> bool:
    taken_at = runner.last_job_at or 0
    poll = snapshot.coverage.get(job.repo_id, _NEVER_READ)
    # A capped poll may have skipped the job that the runner took.
    skipped = poll.certainty is Certainty.AT_LEAST and snapshot.now < taken_at + UNLEARNED_LIMIT
    return (
        fits(job.labels, runner.labels)
        and snapshot.queued_at(job) <= taken_at + CLOCK_SLACK
        and (poll.read_at < taken_at or skipped)
    )


def _match(wanted: Mapping[JobGroup, int]) -> dict[str, JobGroup]:
    """Find a maximum matching of runners to jobs. A greedy one could cause needless launches."""
    covering: dict[str, JobGroup] = {}
    exhausted: set[Reach] = set()
    for group in sorted(wanted, key=lambda g: (g.withheld, len(g.candidates), len(g.able))):
        if group.reach in exhausted:
            continue
        free = [runner.key for runner in group.able if runner.key not in covering][: wanted[group]]
        covering.update(dict.fromkeys(free, group))
        if not all(_reassign(group, covering, set()) for _ in range(wanted[group] - len(free))):
            exhausted.add(group.reach)
    return covering


def _reassign(group: JobGroup, covering: dict[str, JobGroup], tried: set[Reach]) -> bool:
    """Find `group` one more runner, moving other groups to their own alternatives if need be."""
    tried.add(group.reach)  # A group with the same choices has nothing new to try.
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
    if blocked := snapshot.host(host).report.blocked:
        reason = because("runner-stuck", runner=name, host=host, problem=blocked)
        return Wait(Cause.HOST_LIMIT, reason, pool)
    return Wait(Cause.STARTING, because("runner-starting", runner=name, host=host), pool)
