"""Names each cause of a wait, and says how serious it is for CI as a whole."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from app.model.units import counted
from app.planner.result import Cause

Level = Literal["ok", "busy", "warn", "bad"]


class Meaning(NamedTuple):
    level: Level
    title: str  # The pages show this in place of the cause's code.
    words: str  # These words follow "3 jobs are waiting".


# The queue lists the causes in this order, which is that of their levels.
CAUSES: Mapping[Cause, Meaning] = {
    Cause.HOST_DOWN: Meaning("bad", "Host down or drained", "for a host that is down or drained"),
    Cause.LAUNCH_FAILING: Meaning("bad", "Runners fail to start", "because runners fail to start"),
    Cause.RUNNER_DOWN: Meaning("bad", "Runner down", "for a runner that is down"),
    Cause.NOT_LIVE: Meaning("warn", "Autoscaling is not live", "because autoscaling is not live"),
    Cause.LABEL_MISMATCH: Meaning(
        "warn", "No runner has the labels", "for labels that no runner has"
    ),
    Cause.UNSERVED: Meaning("warn", "No pool serves the repo", "with no pool to serve the repo"),
    Cause.UNROUTABLE: Meaning("warn", "No usable label", "without a usable label"),
    Cause.REFUSED: Meaning("warn", "Refused by trust rules", "outside the pool's trust rules"),
    Cause.HOST_LIMIT: Meaning("busy", "No room on a host", "for room on a host"),
    Cause.POOL_LIMIT: Meaning("busy", "No room in the pool", "for room in a pool"),
    Cause.HELD: Meaning("busy", "Held by the job hooks", "on a runner, held by the job hooks"),
    Cause.PACING: Meaning("busy", "Pool grows slowly", "while a pool grows slowly"),
    Cause.UNKNOWN: Meaning("busy", "Not known yet", "for a reason that is not known yet"),
    Cause.GITHUB_HOLDING: Meaning(
        "busy", "Held back by GitHub", "on GitHub, beside an idle runner"
    ),
    Cause.STARTING: Meaning("ok", "Runner on its way", "for a runner that is on its way"),
    Cause.GATED: Meaning("ok", "Approval or concurrency", "for an approval or a concurrency group"),
    Cause.GITHUB_HOSTED: Meaning("ok", "For GitHub's runners", "for GitHub's own runners"),
}


def jobs_are(count: int) -> str:
    return f"{counted(count, 'job')} {'is' if count == 1 else 'are'}"


def jobs_wait(count: int, cause: Cause) -> str:
    return f"{jobs_are(count)} waiting {CAUSES[cause].words}."
