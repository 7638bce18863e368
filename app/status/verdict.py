"""Says in one sentence whether CI is all right, and what to do if it is not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from app.model.problem import Problem
from app.planner.result import Cause
from app.status.causes import CAUSES, Level, jobs_are, jobs_wait
from app.status.situation import Situation
from app.status.wording import next_step


@dataclass(frozen=True)
class Verdict:
    level: Level  # The level is `warn` or `bad` exactly when there is a problem.
    sentence: str
    next_step: str | None = None
    path: str | None = None  # The page at this path says more.
    problem: str | None = None  # This is the key of the problem that the sentence describes.


def verdict(situation: Situation, problems: Sequence[Problem]) -> Verdict:
    """Describe the first error, or else the cause that delays the most jobs, or else a warning."""
    if problems and problems[0].level == "error":
        return of_problem(problems[0])
    causes = situation.queue.causes
    # Every new job has an unknown cause for a moment, which must not displace a warning.
    quiet = (Cause.UNKNOWN,) if problems else ()
    waits = [cause for cause in causes if CAUSES[cause].level != "ok" and cause not in quiet]
    if not waits:
        return of_problem(problems[0]) if problems else _without_problems(situation)
    cause = max(waits, key=lambda cause: causes[cause].jobs)
    group, path = causes[cause], f"/queue?cause={cause}"
    if listed := [each for each in problems if each.path == path]:
        return of_problem(listed[0])
    found = Verdict("busy", jobs_wait(group.jobs, cause), next_step(group.why.reason), path)
    return replace(found, level="warn") if problems else found


def of_problem(problem: Problem) -> Verdict:
    level: Level = "bad" if problem.level == "error" else "warn"
    step = f"{problem.detail} {problem.next_step}".strip()
    return Verdict(level, problem.headline, step, problem.path, problem.key)


def _without_problems(situation: Situation) -> Verdict:
    if not situation.complete:
        sentence = "The queue is only partly known, so more jobs may be waiting."
        return Verdict("busy", sentence, "The next polls should complete it.", "/github")
    hosts = situation.snapshot.hosts.values()
    if situation.doctor_results is None or not all(host.heartbeat_at for host in hosts):
        return Verdict("busy", "Not everything has been checked yet.", "Look again in a moment.")
    queue = situation.queue
    if queue.lost:
        sentence = f"{jobs_are(queue.lost)} without a runner, which died."
        return Verdict("busy", sentence, "Re-run on GitHub.", "/queue?standing=lost")
    starting = queue.causes.get(Cause.STARTING)
    running = f"{jobs_are(queue.running)} running" if queue.running else None
    rest = f"{jobs_are(starting.jobs)} about to start" if starting else "no job needs a runner"
    return Verdict("ok", f"All is well: {' and '.join(filter(None, [running, rest]))}.")
