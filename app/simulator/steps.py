"""Lists a job's steps as GitHub does, with the runner's own steps around those of the workflow."""

from typing import NamedTuple

from app.simulator.model import SimJob


class SimStep(NamedTuple):
    name: str
    started_at: float | None
    completed_at: float | None
    conclusion: str | None

    @property
    def status(self) -> str:
        if self.conclusion:
            return "completed"
        return "queued" if self.started_at is None else "in_progress"


def steps_of(job: SimJob, now: float) -> list[SimStep]:
    if job.started_at is None:
        return []
    # Nobody reports the steps of a job on a runner that the simulator does not track.
    began = job.step_times if job.runner else {"main": job.started_at}
    set_up_end = began.get("started-hook", began.get("main", began.get("always")))
    steps = [_step("Set up job", job.started_at, set_up_end, job)]
    if "started-hook" in began:
        steps.append(_step("Set up runner", began["started-hook"], began.get("main"), job))
    if "main" in began:
        steps += _workflow_steps(job, began["main"], began.get("always", job.completed_at), now)
    if "always" in began:
        end = job.completed_at
        steps.append(SimStep("Complete job", began["always"], end, "success" if end else None))
    if job.aborted in ("worker-killed", "runner-died"):  # Nobody is left to report the step's end.
        return [_unreported(step) for step in steps]
    return steps


def _unreported(step: SimStep) -> SimStep:
    if step.conclusion == "success":
        return step
    return SimStep(step.name, None if step.conclusion == "skipped" else step.started_at, None, None)


def _step(name: str, start: float, end: float | None, job: SimJob) -> SimStep:
    """Return a step that succeeded if a later step began at `end`, and else ends with its job."""
    if end is None:
        return SimStep(name, start, job.completed_at, job.conclusion)
    return SimStep(name, start, end, "success")


def _workflow_steps(job: SimJob, start: float, end: float | None, now: float) -> list[SimStep]:
    """Divide the time of the job's main step among the steps that its spec names."""
    steps: list[SimStep] = []
    is_over = False
    for number, (name, seconds) in enumerate(job.spec.steps.items(), 1):
        is_last = number == len(job.spec.steps)
        if is_over and end is None:
            steps.append(SimStep(name, None, None, None))
        elif is_over:
            conclusion = "success" if job.conclusion == "success" else "skipped"
            steps.append(SimStep(name, end, end, conclusion))
        elif is_last or start + seconds > (end or now):
            conclusion = job.conclusion or "success"
            steps.append(SimStep(name, start, end, conclusion if end else None))
            is_over = True
        else:
            steps.append(SimStep(name, start, start + seconds, "success"))
            start += seconds
    return steps
