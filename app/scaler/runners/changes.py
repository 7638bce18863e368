"""The small changes to a runner's row that the reconciler is made of. Pure."""

from dataclasses import replace

from app.model.decision import Verb
from app.model.reason import Reason
from app.model.runner import Event, Presence, Runner, State, Step, StepFailure, Wanted

MAX_EVENTS = 20
LONGEST_PAUSE = 300.0
LONGEST_RETRY = 20.0  # of a step; short, because the GitHub client has pauses of its own


def pause_after(failures: int, longest: float = LONGEST_PAUSE) -> float:
    """Doubling at first, then slower, since a whole matrix can fail at once for a passing cause."""
    return min(2.0 ** min(failures, 10), 5.0 * failures, longest)


def entered(runner: Runner, state: State, now: float) -> Runner:
    return runner if runner.state is state else replace(runner, state=state, state_since=now)


def listed_as(runner: Runner, presence: Presence, now: float) -> Runner:
    same = runner.presence is presence
    return runner if same else replace(runner, presence=presence, presence_since=now)


def noted(
    runner: Runner, now: float, reason: Reason, verb: Verb | None = None, by_hand: bool = False
) -> Runner:
    return replace(runner, events=(*runner.events, Event(now, reason, verb, by_hand))[-MAX_EVENTS:])


def wanting(
    runner: Runner, wanted: Wanted, now: float, reason: Reason, by_hand: bool = False
) -> Runner:
    verbs: dict[Wanted, Verb] = {
        Wanted.RUNNING: "resume",
        Wanted.DRAINED: "drain",
        Wanted.RESTARTED: "restart",
    }
    return noted(replace(runner, wanted=wanted), now, reason, verbs.get(wanted, "retire"), by_hand)


def failed(runner: Runner, step: Step, now: float, reason: Reason, output: str = "") -> Runner:
    """A step that fails again in the same way is one event, unless it was a launch."""
    earlier, launch = runner.failures.get(step), step in (Step.REGISTER, Step.START)
    count = earlier.count + 1 if earlier else 1
    pause = pause_after(count, LONGEST_PAUSE if launch or step is Step.REPLACE else LONGEST_RETRY)
    failure = StepFailure(reason, count, now + pause, output)
    runner = replace(runner, failures={**cleared(runner, step).failures, step: failure})
    repeated = earlier is not None and earlier.reason == reason and not launch
    return runner if repeated else noted(runner, now, reason, "fail")


def cleared(runner: Runner, *steps: Step) -> Runner:
    rest = {step: failure for step, failure in runner.failures.items() if step not in steps}
    return runner if len(rest) == len(runner.failures) else replace(runner, failures=rest)


def shifted(runner: Runner, seconds: float) -> Runner:
    """For a wall clock that has jumped."""
    return replace(
        runner,
        created_at=runner.created_at + seconds,
        state_since=runner.state_since + seconds,
        presence_since=runner.presence_since + seconds,
        last_job_at=runner.last_job_at and runner.last_job_at + seconds,
        job_ended_at=runner.job_ended_at and runner.job_ended_at + seconds,
        failures={s: replace(f, retry_at=f.retry_at + seconds) for s, f in runner.failures.items()},
    )
