"""Says how serious each cause of a wait is for CI as a whole."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from app.model.units import counted
from app.planner.result import Cause

Level = Literal["ok", "busy", "warn", "bad"]


class Meaning(NamedTuple):
    level: Level
    words: str  # These words follow "3 jobs are waiting".


CAUSES: Mapping[Cause, Meaning] = {
    Cause.HOST_DOWN: Meaning("bad", "for a host that is down or drained"),
    Cause.LAUNCH_FAILING: Meaning("bad", "because runners fail to start"),
    Cause.RUNNER_DOWN: Meaning("bad", "for a runner that is down"),
    Cause.NOT_LIVE: Meaning("warn", "because autoscaling is not live"),
    Cause.LABEL_MISMATCH: Meaning("warn", "for labels that no runner has"),
    Cause.UNSERVED: Meaning("warn", "with no pool to serve the repo"),
    Cause.UNROUTABLE: Meaning("warn", "without a usable label"),
    Cause.REFUSED: Meaning("warn", "outside the pool's trust rules"),
    Cause.HOST_LIMIT: Meaning("busy", "for room on a host"),
    Cause.POOL_LIMIT: Meaning("busy", "for room in a pool"),
    Cause.HELD: Meaning("busy", "on a runner, held by the job hooks"),
    Cause.PACING: Meaning("busy", "while a pool grows slowly"),
    Cause.UNKNOWN: Meaning("busy", "for a reason that is not known yet"),
    Cause.GITHUB_HOLDING: Meaning("busy", "on GitHub, beside an idle runner"),
    Cause.STARTING: Meaning("ok", "for a runner that is on its way"),
    Cause.GATED: Meaning("ok", "for an approval or a concurrency group"),
    Cause.GITHUB_HOSTED: Meaning("ok", "for GitHub's own runners"),
}


def jobs_are(count: int) -> str:
    return f"{counted(count, 'job')} {'is' if count == 1 else 'are'}"


def jobs_wait(count: int, cause: Cause) -> str:
    return f"{jobs_are(count)} waiting {CAUSES[cause].words}."
