"""A runner's row, which lasts from the decision to launch it until its last trace is gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from app.backoff import backoff_delay
from app.model.decision import Verb
from app.model.directory import Target
from app.model.labels import Labels, folded
from app.model.reason import Reason
from app.model.spec import Lifecycle, Renewal, RunnerSpec

# A runner has this target if its host shows it and the database has lost it.
UNKNOWN_TARGET = Target("repo", 0)
MAX_EVENTS = 20
# A start has worked once the runner has listened for this long. A deprecated runner also says that
# it listens, but then exits.
PROVEN_AFTER = 10.0
# For this long, a runner whose job is unknown is assumed to have taken one of the queued jobs.
UNLEARNED_LIMIT = 60.0
# A runner is restarted without a pause after this many exits in this many seconds, at most.
EXIT_BURST, EXIT_WINDOW = 3, 60.0
LONGEST_PAUSE = 300.0
# Other steps than launches are retried soon, because the GitHub client has pauses of its own.
LONGEST_RETRY = 20.0


class State(StrEnum):
    REGISTERING = "registering"  # The row exists, and nothing runs yet.
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    OFFLINE = "offline"  # The runner is registered, but does not listen.
    UNREGISTERED = "registration-gone"
    RETIRING = "retiring"
    GONE = "gone"  # Nothing runs any more, but the registration or the job is not yet settled.


class Wanted(StrEnum):
    RUNNING = "running"
    RESTARTED = "restarted"
    DRAINED = "drained"
    RETIRED = "retired"  # Remove the runner, unless it takes a job first.
    REMOVED = "removed"  # Remove the runner once it has no job.
    KILLED = "killed"  # Remove the runner now, even if that fails its job.


_VERBS: Mapping[Wanted, Verb] = {
    Wanted.RUNNING: Verb.RESUME,
    Wanted.DRAINED: Verb.DRAIN,
    Wanted.RESTARTED: Verb.RESTART,
}


class Step(StrEnum):
    REGISTER = "register"
    START = "start"
    RESTART = "restart"
    REPLACE = "replace"  # Launch the runner's successor.
    UNLABEL = "unlabel"  # Take the custom labels off, so that GitHub assigns no further job.
    RELABEL = "relabel"
    CONFIRM = "confirm"  # Ask GitHub whether the runner's job is over.
    HALT = "halt"  # Stop the listener, and keep the runner's folder.
    DEREGISTER = "deregister"
    REMOVE = "remove"  # Stop the runner, and delete what it left on its host.
    FORGET = "forget"

    @property
    def error_code(self) -> str:
        """The reason code of an error that the host or GitHub gave during this step."""
        return f"cannot-{self}"


class EventCode(StrEnum):
    """The reason codes of runner events that steer other code, and are not only shown."""

    DEPRECATED = "deprecated"
    EXITED = "exited"
    DIED_IN_JOB = "died-in-job"
    FORCED_OUT = "forced-out"
    STILL_BUSY = "still-busy"
    RUNS_ELSEWHERE = "runs-elsewhere"
    NOT_FETCHED = "not-fetched"


class Labelling(StrEnum):
    ON = "on"
    UNSURE = "unsure"  # A call to change the labels has begun, and may or may not have worked.
    OFF = "off"


class Presence(StrEnum):
    ONLINE = "online"
    OFFLINE = "offline"
    ABSENT = "absent"


@dataclass(frozen=True, slots=True)
class StepFailure:
    reason: Reason
    count: int  # The step has failed this many times in a row.
    retry_at: float
    output: str = ""  # These are the runner's last lines.


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    reason: Reason
    verb: Verb | None = None  # This is set if the event also goes into the record of decisions.
    by_hand: bool = False


@dataclass(frozen=True, slots=True)
class Runner:
    name: str
    pool: str | None  # An adopted runner has no pool.
    host: str
    spec: RunnerSpec
    state: State  # The state follows what the runner's host last showed.
    created_at: float
    state_since: float
    folder: str | None = None  # Only an adopted runner's row names its folder.
    # This many runners in a row, of the same pool and host, exited without a job before this one.
    earlier_exits: int = 0

    # These fields say what the planner, a person and the settings want of the runner.
    wanted: Wanted = Wanted.RUNNING
    # Whether the host is drained, or the settings have no place for the runner.
    paused: bool = False
    outdated: Renewal | None = None
    successor: str | None = None

    # These fields hold what GitHub last said about the runner.
    github_id: int | None = None
    presence: Presence | None = None
    presence_since: float = 0.0
    labelling: Labelling = Labelling.ON
    extra_labels: Labels = ()  # A person added these labels on GitHub.

    # These fields describe the runner's latest job.
    job_id: int | None = None  # This is None until GitHub has said which job the runner took.
    last_job_at: float | None = None  # The runner took the job at this time.
    # Since this time, the job's row has not shown it as running on this runner.
    job_ended_at: float | None = None
    job_is_over: bool = False  # Whether GitHub, when asked directly, has confirmed the job's end.
    jobs_seen: int = 0  # This is `Instance.jobs` at the last look.
    # This says how the listener died, and is kept until GitHub names the job that it had.
    crash: Reason | None = None
    # The runner was restarted this often for getting no job, since it last had one.
    stalls: int = 0

    cleaned: bool = False  # Whether nothing of the runner is left on its host.
    # The latest failure comes last.
    failures: Mapping[Step, StepFailure] = field(default_factory=dict)
    events: tuple[Event, ...] = ()

    @property
    def kind(self) -> Lifecycle:
        return self.spec.kind

    @property
    def target(self) -> Target:
        return self.spec.target

    @property
    def labels(self) -> Labels:
        return self.spec.labels

    @property
    def key(self) -> str:
        """A unique key. Names are not unique, since a hand-registered runner has its machine's."""
        return f"{self.name}@{self.target.id}" if self.spec.kind is Lifecycle.ADOPTED else self.name

    @property
    def draining(self) -> bool:
        return self.wanted is Wanted.DRAINED

    @property
    def leaving(self) -> bool:
        return self.wanted in (Wanted.RETIRED, Wanted.REMOVED, Wanted.KILLED)

    @property
    def is_standing(self) -> bool:
        """Whether the runner is persistent or adopted, and is meant to stay even if offline."""
        ending = self.leaving or self.state in (State.UNREGISTERED, State.GONE)
        return self.spec.kind is not Lifecycle.EPHEMERAL and not ending

    @property
    def job_is_unknown(self) -> bool:
        """Whether the runner has taken a job, and GitHub has not yet said which."""
        unlearned = self.job_id is None and self.last_job_at is not None
        return unlearned and self.state in (State.BUSY, State.GONE)

    @property
    def running_job_id(self) -> int | None:
        return self.job_id if self.state is State.BUSY and self.job_ended_at is None else None

    @property
    def in_service(self) -> bool:
        """Whether the runner is meant to take further jobs for its pool, as the pool is now."""
        fit = self.outdated is not Renewal.REPLACE and self.labelling is Labelling.ON
        return fit and self.wanted is Wanted.RUNNING and not self.paused

    @property
    def is_set_aside(self) -> bool:
        """Whether the runner is meant to stay, but is offline or without its labels."""
        unlabelled = self.labelling is not Labelling.ON
        return self.is_standing and (unlabelled or self.state is State.OFFLINE)

    @property
    def can_take_a_job(self) -> bool:
        return self.state in (State.REGISTERING, State.STARTING, State.IDLE) and self.in_service

    @property
    def remedy(self) -> Wanted:
        """What to do if the runner stops working. A persistent one has a folder worth keeping."""
        return Wanted.REMOVED if self.kind is Lifecycle.EPHEMERAL else Wanted.RESTARTED

    def added_to(self, listed: Labels) -> Labels | None:
        """Return the labels that a person added, or None if `listed` lacks one that we gave."""
        own = folded(self.labels)
        if not own <= folded(listed):
            return None
        return tuple(label for label in listed if label.casefold() not in own)

    def has_worked(self, now: float) -> bool:
        """Return whether the runner has taken a job or listened long enough since its start."""
        if self.state is State.GONE:
            return self.last_job_at is not None
        listening = self.state is State.IDLE and now >= self.state_since + PROVEN_AFTER
        return listening or self.state is State.BUSY

    def is_unproven(self, now: float) -> bool:
        """Return whether the runner was started to take a job, and has yet to show that it can."""
        started = self.state in (State.STARTING, State.IDLE)
        return started and self.in_service and not self.has_worked(now)

    def keeps_exiting(self, now: float) -> bool:
        """Return whether the runner is in a crash loop, even if each exit looks orderly."""
        recent = (event for event in self.events if event.at > now - EXIT_WINDOW)
        exits = self.earlier_exits + sum(event.reason.code == EventCode.EXITED for event in recent)
        return exits >= EXIT_BURST or Step.START in self.failures

    # The methods below return changed copies, from which the reconciler makes each new row.

    def entered(self, state: State, now: float) -> Self:
        return self if self.state is state else replace(self, state=state, state_since=now)

    def listed_as(self, presence: Presence, now: float) -> Self:
        same = self.presence is presence
        return self if same else replace(self, presence=presence, presence_since=now)

    def noted(
        self, now: float, reason: Reason, verb: Verb | None = None, by_hand: bool = False
    ) -> Self:
        return replace(self, events=(*self.events, Event(now, reason, verb, by_hand))[-MAX_EVENTS:])

    def wanting(self, wanted: Wanted, now: float, reason: Reason, by_hand: bool = False) -> Self:
        verb = _VERBS.get(wanted, Verb.RETIRE)
        return replace(self, wanted=wanted).noted(now, reason, verb, by_hand)

    def for_removal(self) -> Self:
        """Mark the runner for removal even if it takes a job, without undoing a `--force`."""
        return self if self.wanted is Wanted.KILLED else replace(self, wanted=Wanted.REMOVED)

    def failed(self, step: Step, now: float, reason: Reason, output: str = "") -> Self:
        """Record a failed step, and when to retry it.

        A step that fails again in the same way adds no second event, unless it is part of a launch.
        """
        earlier, launch = self.failures.get(step), step in (Step.REGISTER, Step.START)
        count = earlier.count + 1 if earlier else 1
        longest = LONGEST_PAUSE if launch or step is Step.REPLACE else LONGEST_RETRY
        failure = StepFailure(reason, count, now + pause_after(count, longest), output)
        runner = replace(self, failures={**self.cleared(step).failures, step: failure})
        repeated = earlier is not None and earlier.reason == reason and not launch
        return runner if repeated else runner.noted(now, reason, Verb.FAIL)

    def cleared(self, *steps: Step) -> Self:
        rest = {step: failure for step, failure in self.failures.items() if step not in steps}
        return self if len(rest) == len(self.failures) else replace(self, failures=rest)

    def shifted(self, seconds: float) -> Self:
        """Move the runner's times by `seconds`, after the wall clock has jumped by as much."""
        failures = {s: replace(f, retry_at=f.retry_at + seconds) for s, f in self.failures.items()}
        return replace(
            self,
            created_at=self.created_at + seconds,
            state_since=self.state_since + seconds,
            presence_since=self.presence_since + seconds,
            last_job_at=self.last_job_at and self.last_job_at + seconds,
            job_ended_at=self.job_ended_at and self.job_ended_at + seconds,
            failures=failures,
        )


def pause_after(failures: int, longest: float = LONGEST_PAUSE) -> float:
    """Return the pause after so many failures in a row.

    The pause doubles at first and then grows linearly, because a passing fault can fail all the
    launches of a matrix at once.
    """
    return backoff_delay(failures, first=2.0, longest=min(5.0 * failures, longest))
