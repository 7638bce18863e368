"""Works out how often an installation's repos can be polled within its budget, and at what cost."""

import math
from typing import NamedTuple

from app.github.auth import TOKEN_USE
from app.github.budget import HOUR
from app.github.pace import READS_PER_MINUTE
from app.github.pages import PAGE_SIZE
from app.github.reader import SEARCH_CAP
from app.model.health import Projection
from app.settings.tree import Poll
from poller.rotation import CAPS, JOB_PAGES, RunKind
from poller.walk import LISTINGS, RARE_LISTINGS, Depth

THOROUGH_EVERY = 5  # One poll in this many is thorough.
# A thorough poll makes extra listings: the rare ones, and one that is not filtered by status.
_USUAL, _EXTRA = len(LISTINGS), len(RARE_LISTINGS) + 1
_LISTINGS = _USUAL + _EXTRA / THOROUGH_EVERY
_BRIEF_LISTINGS = (2 * THOROUGH_EVERY - 2 + 2 * _USUAL + _EXTRA) / (2 * THOROUGH_EVERY)
_WORST = (
    (len(LISTINGS) + len(RARE_LISTINGS)) * SEARCH_CAP // PAGE_SIZE
    + 1
    + sum(CAPS.values()) * JOB_PAGES
    + CAPS[RunKind.UNLISTED]
    + CAPS[RunKind.STUCK]
)
_SWEEP_PART = 0.95  # The sweep takes this part of the pace, which leaves a little for rereads.
_ACTIVE_PART = 0.85  # While there are idle repos, active repos take at most this part of the pace.
# Active repos get a smaller part while hints are followed, since hints find most new jobs.
_ACTIVE_PART_WITH_HINTS = 0.5
# Idle repos take at most this part of the allowance, since changes in active repos need the rest.
_IDLE_PART = 0.7
# The intervals are this many times longer while webhooks are healthy.
_SLOWER, _SLOWER_IDLE = 1.5, 4
_TOKEN_LIFE = HOUR * TOKEN_USE


class Load(NamedTuple):
    active: int  # `active` and `idle` count repos.
    idle: int
    runs: int  # One poll of every repo reads the jobs of this many runs.


class Speed(NamedTuple):
    reads: float  # This many reads a second are left for polls.
    push_interval: float | None = None


_FULL_SPEED = Speed(READS_PER_MINUTE / 60)


def depth_of(turn: int, brief: bool) -> Depth:
    if not brief:
        return Depth.USUAL if turn % THOROUGH_EVERY else Depth.THOROUGH
    if turn % THOROUGH_EVERY:
        return Depth.BRIEF
    return Depth.USUAL if turn % (2 * THOROUGH_EVERY) else Depth.THOROUGH


def project(
    load: Load, poll: Poll, limit: int | None, webhooks_healthy: bool, speed: Speed = _FULL_SPEED
) -> Projection:
    pace = speed.reads * _SWEEP_PART
    asked = poll.interval * (_SLOWER if webhooks_healthy else 1)
    asked_idle = max(asked, poll.idle_interval * (_SLOWER_IDLE if webhooks_healthy else 1))
    allowance = None if limit is None else int(limit * poll.budget_share)
    active_cost, idle_cost = load.active * _LISTINGS + load.runs, load.idle * _LISTINGS
    if brief := idle_cost / asked_idle > pace:
        idle_cost = load.idle * _BRIEF_LISTINGS
    active_part = _ACTIVE_PART_WITH_HINTS if speed.push_interval else _ACTIVE_PART
    idle_part = min(1 - active_part, idle_cost / asked_idle / pace)
    interval = max(asked, active_cost / (pace * (1 - idle_part)))
    idle_interval = max(asked_idle, interval, idle_cost / (pace - active_cost / interval + 1e-9))
    if allowance is not None:
        for_active = allowance * (_ACTIVE_PART if load.idle else 1)
        interval = _affordable(load.active, load.runs, interval, for_active)
        for_idle = (allowance - _charged(load.active, load.runs, interval)) * _IDLE_PART
        idle_interval = _affordable(load.idle, 0, max(idle_interval, interval), for_idle)
    charged = _charged(load.active, load.runs, interval) + _charged(load.idle, 0, idle_interval)
    return Projection(
        active_repos=load.active,
        idle_repos=load.idle,
        interval=interval,
        idle_interval=idle_interval,
        stretched=interval > asked or (load.idle > 0 and idle_interval > asked_idle),
        allowance=allowance,
        steady_per_poll=(load.active + load.idle) * _USUAL + load.runs,
        worst_per_poll=(load.active + load.idle) * _WORST,
        steady_per_hour=math.ceil(charged),
        worst_per_hour=math.ceil(HOUR * (active_cost / interval + idle_cost / idle_interval)),
        push_interval=speed.push_interval,
        brief_idle_polls=brief,
    )


def _charged(repos: int, runs: int, interval: float) -> float:
    """Return how many requests an hour cost quota because a new token has voided their ETags."""
    polls = _TOKEN_LIFE / interval
    usual, extra = repos * _USUAL + runs, repos * _EXTRA
    return (usual * min(1, polls) + extra * min(1, polls / THOROUGH_EVERY)) / TOKEN_USE


def _affordable(repos: int, runs: int, interval: float, allowance: float) -> float:
    while _charged(repos, runs, interval) > max(allowance, 1):
        interval *= 1.1
    return interval
