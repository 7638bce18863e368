"""Decides when a problem is announced, and when it is announced as cleared. It does no I/O.

A problem that comes and goes is one episode, until it has stayed away for `after`. Each time that
it returns soon after being cleared, it must stay away twice as long.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.backoff import backoff_delay
from app.model.problem import Problem

# A cleared problem is remembered for this many seconds. No problem has to stay away for longer than
# this to count as cleared.
REMEMBER = 3600.0
SHORTEST_QUIET = 5.0


@dataclass(frozen=True, slots=True)
class Episode:
    headline: str
    since: float
    lasted: float = 0.0  # The problem has been on the list for this many seconds.
    absent: float = 0.0  # The problem was last on the list this many seconds ago.
    announced: bool = False
    relapses: int = 0
    may_lapse: bool = False  # If this is true, the problem's absence does not prove a repair.


class News(NamedTuple):
    episodes: dict[str, Episode]
    begun: list[Problem]
    cleared: list[Episode]


def advance(
    episodes: Mapping[str, Episode],
    problems: Sequence[Problem],
    elapsed: float,
    after: float,
    starting_up: bool = False,
) -> News:
    """Move the episodes on by `elapsed` seconds, and return what has begun or cleared.

    When one problem is due to be announced, any problem that has lasted at least half of `after` is
    announced with it, so that one fault makes one message.
    """
    present = {problem.key: problem for problem in problems}
    # Just after a restart, a missing problem may simply not have been found again yet.
    away = 0.0 if starting_up else elapsed
    now = {key: replace(each, absent=each.absent + away) for key, each in episodes.items()}
    now |= {key: _seen(episodes.get(key), each, elapsed, after) for key, each in present.items()}

    def ripeness(problem: Problem) -> float:
        return 1.0 if problem.overdue or not after else now[problem.key].lasted / after

    def quietness(key: str) -> float:
        return now[key].absent / _quiet_time(now[key], after)

    new = [problem for problem in problems if not now[problem.key].announced]
    begun = [each for each in new if ripeness(each) >= 0.5] if _is_due(map(ripeness, new)) else []
    gone = [key for key, each in now.items() if each.announced and key not in present]
    over = [key for key in gone if quietness(key) >= 0.5] if _is_due(map(quietness, gone)) else []
    cleared = [now[key] for key in over]
    now |= {each.key: replace(now[each.key], announced=True) for each in begun}
    for key in over:
        now[key] = replace(now[key], announced=False, lasted=0.0, relapses=now[key].relapses + 1)
    kept = {key: each for key, each in now.items() if each.announced or each.absent < REMEMBER}
    return News(kept, begun, cleared)


def _seen(episode: Episode | None, problem: Problem, elapsed: float, after: float) -> Episode:
    fresh = Episode(problem.headline, problem.since or 0.0, may_lapse=problem.lapses)
    if episode is None:
        return fresh
    if not episode.announced and episode.absent >= max(after, SHORTEST_QUIET):
        return replace(fresh, relapses=episode.relapses)
    if episode.announced:
        return replace(episode, absent=0.0, may_lapse=problem.lapses)
    since = episode.since if episode.lasted else fresh.since
    return replace(fresh, since=since, lasted=episode.lasted + elapsed, relapses=episode.relapses)


def _quiet_time(episode: Episode, after: float) -> float:
    base = max(after, SHORTEST_QUIET)
    return max(base, backoff_delay(episode.relapses + 1, first=base, longest=REMEMBER))


def _is_due(fractions: Iterable[float]) -> bool:
    return any(fraction >= 1 for fraction in fractions)
