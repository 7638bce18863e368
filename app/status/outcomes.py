"""Puts a job's outcome into words, and explains what went wrong for the job on its runner."""

from collections.abc import Sequence
from typing import NamedTuple

from app.model.instance import Incident, IncidentType
from app.model.job import JobStep
from app.model.merge import PRESUMED
from app.model.problem import as_sentence
from app.model.units import size_text
from app.store.usage import JobUsage


class OutcomeWords(NamedTuple):
    words: str
    tone: str = ""


_OUTCOMES: dict[str | None, OutcomeWords] = {
    "success": OutcomeWords("Succeeded", "ok"),
    "failure": OutcomeWords("Failed", "bad"),
    "timed_out": OutcomeWords("Timed out", "bad"),
    **dict.fromkeys([None, *PRESUMED], OutcomeWords("End not reported")),
}


def outcome_of(conclusion: str | None) -> OutcomeWords:
    plain = OutcomeWords((conclusion or "").replace("_", " ").capitalize())
    return _OUTCOMES.get(conclusion, plain)


def ending_step(steps: Sequence[JobStep]) -> str | None:
    """Return the name of the step in which a job that did not succeed came to its end."""
    begun = (step for step in steps if step.started_at)
    return next((s.name for s in begun if s.conclusion not in ("success", "skipped")), None)


class Misfortune(NamedTuple):
    detail: str
    next_step: str
    ended_the_job: bool = True


def misfortune(
    conclusion: str | None, death: str | None, usage: JobUsage | None
) -> Misfortune | None:
    """`conclusion` is None for an unfinished job. `death` says how its runner died, if it did."""
    if usage and usage.refusal:
        detail = f"The guard on its runner refused it: {as_sentence(usage.refusal)}"
        return Misfortune(detail, "Give such runs a `runs-on` that no pool here matches.")
    shortage = None
    if usage and (usage.incident or usage.out_of_memory):
        shortage = of_shortage(usage.incident, usage.host or "its host")
        if conclusion == "success":  # The job carried on without the killed process.
            shortage = shortage._replace(ended_the_job=False)
    if conclusion == "success":  # The runner only seemed to die, or died after the job.
        return shortage
    # A shortage that ended the job is also the reason why the job was cut off.
    if not death and usage and not (shortage and shortage.ended_the_job):
        death = usage.cut_off
    if not death or (shortage and shortage.ended_the_job and usage and usage.incident):
        return shortage
    if conclusion:
        return Misfortune(death, "Read the runner's log, and re-run the job.")
    step = "GitHub fails the job once it notices. Cancel it there to re-run it sooner."
    return Misfortune(death, step)


def of_shortage(incident: Incident | None, host: str) -> Misfortune:
    """Explain a shortage. Without an incident, all that is known is that memory ran out."""
    if incident is None:
        return Misfortune(
            "The job ran out of memory.", "Raise `memory` for its pool or host, or use less."
        )
    used, size = size_text(incident.used), size_text(incident.allowed)
    grow = (
        "If its pool or host sets `memory`, raise that or make the job use less. Otherwise its "
        "learned size has risen, so a re-run gets more room."
    )
    match incident.kind:
        case IncidentType.OVER_SIZE:
            detail = f"Memory ran out on {host}, and the job was ended for being over its size"
            return Misfortune(f"{detail}: it used {used}, and its size was {size}.", grow)
        case IncidentType.CAUSED_PRESSURE:
            detail = f"Memory ran short on {host} while the job was furthest over its size"
            return Misfortune(f"{detail}: it used {used}, and its size was {size}.", grow, False)
        case IncidentType.WITHIN_SIZE:
            return Misfortune(
                f"Memory ran out on {host}, and the kernel killed a process of the job, though the "
                f"job was within its size: it used {used} of {size}.",
                f"Re-run the job. If other programs on {host} need the memory, lower "
                f"hosts.{host}.total_memory.",
            )
        case IncidentType.PROCESSES:
            return Misfortune(
                f"The job was ended for reaching the limit of {incident.allowed:,} processes and "
                f"threads on {host}.",
                f"Look for a step that forks without end, or raise hosts.{host}.max_processes.",
            )
