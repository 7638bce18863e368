"""A runner, from the intent to start it until the last trace of it is gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from app.backoff import backoff_delay
from app.model.decision import Verb
from app.model.directory import Target
from app.model.labels import Labels, folded
from app.model.reason import Reason
from app.model.spec import Kind, Renewal, RunnerSpec

UNKNOWN_TARGET = Target("repo", 0)  # of a runner that its host shows, and the database had lost
MAX_EVENTS = 20
PROVEN_AFTER = 10.0  # of listening: a deprecated runner says that it listens, then exits
UNLEARNED_LIMIT = 60.0  # after which a runner whose job is unknown stands for no queued job
EXIT_BURST, EXIT_WINDOW = 3, 60.0  # so many exits in so many seconds are restarted at once
LONGEST_PAUSE = 300.0
LONGEST_RETRY = 20.0  # of a step; short, because the GitHub client has pauses of its own


class State(StrEnum):
    REGISTERING = "registering"  # the intent is stored; nothing runs yet
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    OFFLINE = "offline"  # registered, but not listening
    UNREGISTERED = "registration-gone"
    RETIRING = "retiring"
    GONE = "gone"  # nothing runs any more; its registration or its job is still to be settled


class Wanted(StrEnum):
    RUNNING = "running"
    RESTARTED = "restarted"
    DRAINED = "drained"
    RETIRED = "retired"  # removed, unless a job shows that it is in use after all
    REMOVED = "removed"  # once it has no job
    KILLED = "killed"  # removed now, with its job


_VERBS: Mapping[Wanted, Verb] = {
    Wanted.RUNNING: Verb.RESUME,
    Wanted.DRAINED: Verb.DRAIN,
    Wanted.RESTARTED: Verb.RESTART,
}


class Step(StrEnum):
    REGISTER = "register"
    START = "start"
    RESTART = "restart"
    REPLACE = "replace"  # launch its successor
    UNLABEL = "unlabel"  # take its custom labels off, so that GitHub gives it no further job
    RELABEL = "relabel"
    CONFIRM = "confirm"  # ask GitHub, by id, whether its job is over
    HALT = "halt"  # stop its listener, and keep its folder
    DEREGISTER = "deregister"
    REMOVE = "remove"  # stop it, and delete what it left on its host
    FORGET = "forget"


class EventCode(StrEnum):
    """The reason codes of a runner's events on which some code branches."""

    DEPRECATED = "deprecated"
    EXITED = "exited"
    DIED_IN_JOB = "died-in-job"
    FORCED_OUT = "forced-out"
    STILL_BUSY = "still-busy"
    RUNS_ELSEWHERE = "runs-elsewhere"


class Labelling(StrEnum):
    ON = "on"
    UNSURE = "unsure"  # a call to change them has begun
    OFF = "off"


class Presence(StrEnum):
    ONLINE = "online"
    OFFLINE = "offline"
    ABSENT = "absent"


@dataclass(frozen=True, slots=True)
class StepFailure:
    reason: Reason
    count: int  # in a row
    retry_at: float
    output: str = ""  # the runner's last lines


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    reason: Reason
    verb: Verb | None = None  # if it is also a decision
    by_hand: bool = False


@dataclass(frozen=True, slots=True)
class Runner:
    name: str
    pool: str | None  # None when adopted
    host: str
    spec: RunnerSpec
    state: State  # by what its host last showed
    created_at: float
    state_since: float
    folder: str | None = None  # of an adopted runner
    earlier_exits: int = 0  # of the runners that it stands in for, one after another, with no job

    # What the planner, a person and the settings want of it.
    wanted: Wanted = Wanted.RUNNING
    paused: bool = False  # its host is drained, or the settings have no place for it
    outdated: Renewal | None = None
    successor: str | None = None

    # What GitHub last said.
    github_id: int | None = None
    presence: Presence | None = None
    presence_since: float = 0.0
    labelling: Labelling = Labelling.ON
    extra_labels: Labels = ()  # added on GitHub by a person

    # Its latest job.
    job_id: int | None = None  # once GitHub has said which
    last_job_at: float | None = None  # when it took that job
    job_ended_at: float | None = None  # since when that job's row has not said that it runs here
    job_is_over: bool = False  # GitHub has confirmed it
    jobs_seen: int = 0  # its host's count
    crash: Reason | None = None  # how its listener died, until GitHub names the job that it had
    stalls: int = 0  # restarts for getting no job, since it last had one

    cleaned: bool = False  # nothing of it is left on its host
    failures: Mapping[Step, StepFailure] = field(default_factory=dict)  # the latest last
    events: tuple[Event, ...] = ()

    @property
    def kind(self) -> Kind:
        return self.spec.kind

    @property
    def target(self) -> Target:
        return self.spec.target

    @property
    def labels(self) -> Labels:
        return self.spec.labels

    @property
    def key(self) -> str:
        """Unique, unlike the name: hand-registered runners are all named after their machine."""
        return f"{self.name}@{self.target.id}" if self.spec.kind is Kind.ADOPTED else self.name

    @property
    def draining(self) -> bool:
        return self.wanted is Wanted.DRAINED

    @property
    def leaving(self) -> bool:
        return self.wanted in (Wanted.RETIRED, Wanted.REMOVED, Wanted.KILLED)

    @property
    def is_standing(self) -> bool:
        """Persistent or adopted, and meant to stay, though perhaps offline."""
        ending = self.leaving or self.state in (State.UNREGISTERED, State.GONE)
        return self.spec.kind is not Kind.EPHEMERAL and not ending

    @property
    def job_is_unknown(self) -> bool:
        """It has taken a job, and GitHub has not yet said which."""
        unlearned = self.job_id is None and self.last_job_at is not None
        return unlearned and self.state in (State.BUSY, State.GONE)

    @property
    def running_job_id(self) -> int | None:
        return self.job_id if self.state is State.BUSY and self.job_ended_at is None else None

    @property
    def in_service(self) -> bool:
        """It is meant to take further jobs, of the kind that its pool serves now."""
        fit = self.outdated is not Renewal.REPLACE and self.labelling is Labelling.ON
        return fit and self.wanted is Wanted.RUNNING and not self.paused

    @property
    def is_set_aside(self) -> bool:
        """It is meant to stay, but is offline or without its labels."""
        unlabelled = self.labelling is not Labelling.ON
        return self.is_standing and (unlabelled or self.state is State.OFFLINE)

    @property
    def can_take_a_job(self) -> bool:
        return self.state in (State.REGISTERING, State.STARTING, State.IDLE) and self.in_service

    @property
    def remedy(self) -> Wanted:
        """For a runner that has stopped working. A persistent one has a folder worth keeping."""
        return Wanted.REMOVED if self.kind is Kind.EPHEMERAL else Wanted.RESTARTED

    def added_to(self, listed: Labels) -> Labels | None:
        """Those of its labels on GitHub that a person added. None if some of its own are off."""
        own = folded(self.labels)
        if not own <= folded(listed):
            return None
        return tuple(label for label in listed if label.casefold() not in own)

    def has_worked(self, now: float) -> bool:
        """Whether its latest start has proved good."""
        if self.state is State.GONE:
            return self.last_job_at is not None
        listening = self.state is State.IDLE and now >= self.state_since + PROVEN_AFTER
        return listening or self.state is State.BUSY

    def is_unproven(self, now: float) -> bool:
        """It has been started to take a job, and has yet to show that it can."""
        started = self.state in (State.STARTING, State.IDLE)
        return started and self.in_service and not self.has_worked(now)

    def keeps_exiting(self, now: float) -> bool:
        """Each exit may be in good order, and together they are still a crash loop."""
        recent = (event for event in self.events if event.at > now - EXIT_WINDOW)
        exits = self.earlier_exits + sum(event.reason.code == EventCode.EXITED for event in recent)
        return exits >= EXIT_BURST or Step.START in self.failures

    # Changed copies, of which the reconciler makes each new row.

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
        """With no way back, and without undoing a person's `--force`."""
        return self if self.wanted is Wanted.KILLED else replace(self, wanted=Wanted.REMOVED)

    def failed(self, step: Step, now: float, reason: Reason, output: str = "") -> Self:
        """A step that fails again in the same way is one event, unless it was a launch."""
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
        """For a wall clock that has jumped."""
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
    """Doubling at first, then slower, since a whole matrix can fail at once for a passing cause."""
    return backoff_delay(failures, first=2.0, longest=min(5.0 * failures, longest))
