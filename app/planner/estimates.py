"""Each queued job's place in line, and when it should start. Far slower than one plan."""

from collections import Counter

from app.planner import Plan, Snapshot
from app.planner.playout import START_UP, Playout
from app.planner.result import Cause, Estimate
from app.settings import Settings

EARLIEST, LATEST = 0.6, 1.5  # times the expected wait
_MOVING = (Cause.STARTING, Cause.NOT_LIVE, Cause.PACING, Cause.POOL_LIMIT, Cause.HOST_LIMIT)
_IN_LINE = (*_MOVING, Cause.HOST_DOWN, Cause.LAUNCH_FAILING, Cause.RUNNER_DOWN)


def estimate(snapshot: Snapshot, settings: Settings, present: Plan) -> dict[int, Estimate]:
    """By job id, given that snapshot's plan. A job that nothing of ours serves is in no line."""
    waits = {id: wait for id, wait in present.waits.items() if wait.cause in _IN_LINE}
    waiting = sorted((j for j in snapshot.jobs if j.id in waits), key=lambda j: (j.queued_at, j.id))
    moving = [job for job in waiting if waits[job.id].cause in _MOVING]
    starts = dict(Playout(snapshot, settings, present, moving).starts()) if moving else {}
    lines, estimates = _lines(settings), {}
    lengths: Counter[str | None] = Counter()
    for id in dict.fromkeys([*starts, *(job.id for job in waiting)]):  # the rest, oldest first
        line = lines.get(waits[id].pool or "")
        lengths[line] += 1
        wait = starts.get(id) if settings.autoscale == "live" else None
        times = () if wait is None else (wait, wait * EARLIEST, (wait + START_UP) * LATEST)
        estimates[id] = Estimate(lengths[line], *(snapshot.now + seconds for seconds in times))
    return estimates


def _lines(settings: Settings) -> dict[str, str]:
    """Pools that have a machine in common stand in one line, which is named for one of them."""
    lines = {name: name for name in settings.pools}
    first_users: dict[object, str] = {}
    for name, pool in settings.pools.items():
        for host in settings.hosts_of(pool):
            machine = settings.hosts[host].machine
            first = first_users.setdefault((host,) if machine is None else machine, name)
            ours, theirs = lines[name], lines[first]
            lines = {each: theirs if line == ours else line for each, line in lines.items()}
    return lines
