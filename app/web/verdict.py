"""Is CI all right, and if not, what should be done? One sentence, from the worst thing known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from app.model.directory import Certainty
from app.model.units import counted, duration_text
from app.planner.result import Cause
from app.status.doctor.finding import as_sentence
from app.status.wording import next_step
from app.web.views.fleet import FailingLaunch, HostView
from app.web.views.jobs import Waiting

Level = Literal["ok", "busy", "warn", "bad"]

GRACE = 60.0  # another machine's runner may yet take a job that we cannot
LONG_WAIT = 600.0

# For each cause: what it means for CI, and the words that follow "3 jobs are waiting".
CAUSES: Mapping[Cause, tuple[Level, str]] = {
    Cause.HOST_DOWN: ("bad", "for a host that is down or drained"),
    Cause.LAUNCH_FAILING: ("bad", "because runners fail to start"),
    Cause.RUNNER_DOWN: ("bad", "for a runner that is down"),
    Cause.NOT_LIVE: ("warn", "because autoscaling is not live"),
    Cause.LABEL_MISMATCH: ("warn", "for labels that no runner has"),
    Cause.UNSERVED: ("warn", "with no pool to serve the repo"),
    Cause.UNROUTABLE: ("warn", "without a usable label"),
    Cause.REFUSED: ("warn", "outside the pool's trust rules"),
    Cause.HOST_LIMIT: ("busy", "for room on a host"),
    Cause.POOL_LIMIT: ("busy", "for room in a pool"),
    Cause.PACING: ("busy", "while a pool grows slowly"),
    Cause.UNKNOWN: ("busy", "for a reason that is not known yet"),
    Cause.GITHUB_HOLDING: ("busy", "on GitHub, beside an idle runner"),
    Cause.STARTING: ("ok", "for a runner that is on its way"),
    Cause.GATED: ("ok", "for an approval or a concurrency group"),
    Cause.GITHUB_HOSTED: ("ok", "for GitHub's own runners"),
}
_MAYBE_NOT_OURS = (Cause.LABEL_MISMATCH, Cause.UNSERVED, Cause.UNROUTABLE)
_SHORT_OF_ROOM = (Cause.HOST_LIMIT, Cause.POOL_LIMIT, Cause.UNKNOWN)
_WORST_FIRST: tuple[Level, ...] = ("bad", "warn", "busy", "ok")


@dataclass(frozen=True)
class Verdict:
    level: Level
    sentence: str
    next_step: str | None = None
    path: str | None = None  # the page that says more


@dataclass(frozen=True)
class Situation:
    now: float
    autoscale: str = "live"
    has_app: bool = True
    has_pools: bool = True
    has_runners: bool = False
    certainty: Certainty = Certainty.COMPLETE
    running: int = 0
    waiting: Mapping[Cause, Waiting] = field(default_factory=dict)
    hosts: Sequence[HostView] = ()
    failing: Sequence[FailingLaunch] = ()
    stalled: Sequence[str] = ()
    problems: Sequence[str] = ()
    github: Sequence[Verdict] = ()  # what is wrong with the feeds


def verdict(situation: Situation) -> Verdict:
    findings = [
        *_breakdowns(situation),
        *situation.github,  # launches fail too while GitHub is down
        *_failing_launches(situation),
        *_unfinished_set_up(situation),
        *_waits(situation),
        *_risks(situation),
        _all_well(situation),
    ]
    return min(findings, key=lambda finding: _WORST_FIRST.index(finding.level))


def _breakdowns(situation: Situation) -> Iterator[Verdict]:
    if situation.stalled:
        sentence = f"Stablehand is stuck: no progress in {', '.join(situation.stalled)}."
        yield Verdict("bad", sentence, "Read the log, then restart it. Running jobs are spared.")
    for host in situation.hosts:
        if host.state == "down" and host.detail:
            step = f"Run `stablehand doctor` for the fix. The cause: {as_sentence(host.detail)}"
            yield Verdict("bad", f"Host {host.name} is down.", step, "/runners")


def _failing_launches(situation: Situation) -> Iterator[Verdict]:
    for launch in situation.failing:
        sentence = f"Runners of pool {launch.pool} fail to start."
        serious = launch.failures > 1 or Cause.LAUNCH_FAILING in situation.waiting
        yield Verdict("bad" if serious else "warn", sentence, as_sentence(launch.error), "/runners")


def _unfinished_set_up(situation: Situation) -> Iterator[Verdict]:
    if not situation.has_app:
        yield Verdict("warn", "Stablehand is not connected to GitHub.", "Create its App.", "/setup")
    if not situation.has_pools and not situation.has_runners:
        step = "Add a host and a pool to the config file."
        yield Verdict("warn", "There is no pool, so no runner can start.", step, "/settings")


def _waits(situation: Situation) -> Iterator[Verdict]:
    for cause, group in sorted(situation.waiting.items(), key=lambda item: -item[1].jobs):
        level, words = CAUSES[cause]
        if level == "ok":
            continue
        waited = situation.now - group.since
        if cause in _MAYBE_NOT_OURS and waited < GRACE:
            level = "busy"
        elif cause in _SHORT_OF_ROOM and waited >= LONG_WAIT:
            level, words = "warn", f"{words}, for up to {duration_text(waited, 1)} so far"
        sentence = f"{_jobs_are(group.jobs)} waiting {words}."
        yield Verdict(level, sentence, next_step(group.why.reason), f"/queue?cause={cause}")


def _risks(situation: Situation) -> Iterator[Verdict]:
    for problem in situation.problems:
        yield Verdict("warn", "Not everything is running as configured.", problem, "/settings")
    for host in situation.hosts:
        if host.state == "blocked":
            step = as_sentence("; ".join(host.refusals))
            yield Verdict("warn", f"Host {host.name} can start no runner.", step, "/runners")
    if situation.has_pools and situation.autoscale != "live":
        mode = "This is a dry run" if situation.autoscale == "dry-run" else "Autoscaling is off"
        step = "Set `autoscale` to `live` when you are ready."
        yield Verdict("warn", f"{mode}, so no runner will start.", step, "/settings#autoscale")
    if situation.certainty is not Certainty.COMPLETE:
        sentence = "The queue is only partly known, so more jobs may be waiting."
        yield Verdict("busy", sentence, "The next polls should complete it.", "/github")


def _all_well(situation: Situation) -> Verdict:
    starting = situation.waiting.get(Cause.STARTING)
    running = f"{_jobs_are(situation.running)} running" if situation.running else None
    rest = f"{_jobs_are(starting.jobs)} about to start" if starting else "no job needs a runner"
    return Verdict("ok", f"All is well: {' and '.join(filter(None, [running, rest]))}.")


def _jobs_are(count: int) -> str:
    return f"{counted(count, 'job')} {'is' if count == 1 else 'are'}"
