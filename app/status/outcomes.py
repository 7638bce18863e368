"""What befell a job on its runner, where GitHub would say only "failure", or nothing yet."""

from app.model.job import Job, Status
from app.status.deaths import Death
from app.status.problem import as_sentence
from app.status.wording import describe
from app.store.usage import JobUsage


def misfortune(
    job: Job, death: Death | None, usage: JobUsage | None
) -> tuple[str, str] | tuple[None, None]:
    """What happened, and the next step."""
    if usage and usage.refusal:
        detail = f"The guard on its runner refused it: {as_sentence(usage.refusal)}"
        return (
            detail,
            "Give such runs a `runs-on` that no pool here matches.",
        )
    if death:
        if death.reason.code == "forced-out":
            detail = "Its runner was ended by force, at an operator's request."
        else:
            detail = f"Its runner died. {describe(death.reason.values['what'])}"
        if job.status is Status.COMPLETED:
            return detail, "Read the runner's log, and re-run the job."
        return detail, "GitHub fails the job once it notices. Cancel it there to re-run it sooner."
    if usage and usage.out_of_memory:
        return "It ran out of memory.", "Raise `memory` for its pool or host, or use less."
    return None, None
