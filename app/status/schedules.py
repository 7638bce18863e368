"""Compares what each pool's schedule asks for with the runners that exist, and names the limit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from app.capacity.forecast.schedules import open_window, schedule_text, warms_busiest, window_text
from app.model.directory import RepoDirectory, Target
from app.model.reason import Reason, because
from app.model.runner import State
from app.model.units import counted
from app.planner.limits.codes import EVERY_HOST
from app.planner.limits.pools import supplies
from app.planner.minimums import minimums_of
from app.planner.result import Plan
from app.planner.routing.trust import Router
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Pool, Settings
from app.status.wording import explain

TARGETS_NAMED = 5
_WARM = (State.STARTING, State.IDLE, State.BUSY)


@dataclass(frozen=True)
class ScheduleStatus:
    pool: str
    summary: str | None  # This is None if no window ever opens.
    windows: list[str]
    warms: str  # This says whom the runners are for, and what limits them.
    limited: bool  # Something keeps the schedule from getting all the runners that it asks for.
    runners: int | None = None  # This and `wanted` are None unless a window is open.
    wanted: int | None = None


def schedules(snapshot: Snapshot, plan: Plan, settings: Settings) -> list[ScheduleStatus]:
    if not (pools := {name: pool for name, pool in settings.pools.items() if pool.schedule}):
        return []
    minimums = minimums_of(snapshot, settings, Router(snapshot, settings), Timers(snapshot.now))
    asked: dict[str, dict[Target, int]] = {name: {} for name in settings.pools}
    for (name, target), minimum in minimums.items():
        asked[name][target] = minimum.runners
    return [_status(name, asked[name], snapshot, plan, settings) for name in pools]


def _status(
    name: str, asked: dict[Target, int], snapshot: Snapshot, plan: Plan, settings: Settings
) -> ScheduleStatus:
    pool, counts = settings.pools[name], None
    if (window := open_window(pool.schedule, snapshot.now)) and window.min:
        warm = (r for r in snapshot.runners if r.state in _WARM and supplies(r, name, pool))
        have = Counter(runner.target for runner in warm) & Counter(asked)
        counts = runners, wanted = have.total(), max(window.min, sum(asked.values()))
        text = _shares(have, asked, snapshot.directory) if asked else _for_whom(pool)
        limits = _shortfalls(name, asked, plan, settings, wanted)
        limit = next(limits, None) if runners < wanted else None
    else:
        text, limit = _for_whom(pool), _not_live(settings) or _out_of_reach(name, settings)
    return ScheduleStatus(
        name,
        schedule_text(pool, snapshot.now, counts),
        list(map(window_text, pool.schedule)),
        f"{text} {limit}" if limit else text,
        bool(limit),
        *(counts or ()),
    )


def _shares(have: Counter[Target], asked: dict[Target, int], directory: RepoDirectory) -> str:
    shares = [f"{have[to]} of {count} for {directory.name_of(to)}" for to, count in asked.items()]
    rest = f", and {len(shares) - TARGETS_NAMED} more" if len(shares) > TARGETS_NAMED else ""
    return f"The runners now: {', '.join(shares[:TARGETS_NAMED])}{rest}."


def _for_whom(pool: Pool) -> str:
    if warms_busiest(pool):
        return "The runners are shared among the repos that are busiest in those hours."
    target = "organization" if pool.scope == "org" else "repo that the pool names"
    return f"That many runners are kept warm for each {target}."


def _not_live(settings: Settings) -> str | None:
    mode = settings.autoscale
    return None if mode == "live" else f"No runner is started while `autoscale` is {mode}."


def _shortfalls(
    name: str, asked: dict[Target, int], plan: Plan, settings: Settings, wanted: int
) -> Iterator[str]:
    """Yield the reasons why an open window lacks runners, with the most telling first."""
    if not_live := _not_live(settings):
        yield not_live
    # A plan lists the deficits of warm runners after those of queued jobs.
    for deficit in reversed(plan.deficits):
        if deficit.pool == name and asked.keys() & deficit.targets:
            yield explain(_without_a_job(deficit.why.reason))
    if not asked and warms_busiest(settings.pools[name]):
        yield "No runner is started until a repo has run a job in this pool."
    elif not asked:
        yield "The pool can serve no repo now. Run `stablehand doctor`."
    elif sum(asked.values()) < wanted:
        yield f"Each of these repos is at `pools.{name}.max_per_repo`."


def _without_a_job(reason: Reason) -> Reason:
    """The planner's reasons speak of a job, and a warm runner has none."""
    if reason.code == EVERY_HOST:
        return because(EVERY_HOST, parts=tuple(map(_without_a_job, reason.values["parts"])))
    return Reason("host-full-of-runners", reason.values) if reason.code == "host-full" else reason


def _out_of_reach(name: str, settings: Settings) -> str | None:
    """Name the hosts' limits, if their settings alone keep a window from being met."""
    pool, limits = settings.pools[name], {}
    for host_name in settings.hosts_of(pool):
        host = settings.hosts[host_name]
        # An idle persistent runner does not count towards a ceiling.
        if host.ceiling and host.ceiling <= host.max_runners and not pool.persistent:
            limits[f"`hosts.{host_name}.ceiling`"] = host.ceiling
        else:
            limits[f"`hosts.{host_name}.max_runners`"] = host.max_runners
    if pool.max is not None and pool.max <= sum(limits.values()):
        limits = {f"`pools.{name}.max`": pool.max}
    repos = len(pool.named_repos) if pool.scope == "repo" else 0
    wanted, room = max(window.min for window in pool.schedule) * (repos or 1), sum(limits.values())
    if wanted <= room or not limits:
        return None
    names = " and ".join(limits)
    return f"The schedule asks for {counted(wanted, 'runner')}, but only {room} fit under {names}."
