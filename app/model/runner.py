"""A runner, from the intent to start it until the last trace of it is gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from app.model.decision import Verb
from app.model.directory import Target
from app.model.labels import Labels
from app.model.reason import Reason
from app.model.spec import Kind, Renewal, RunnerSpec

UNKNOWN_TARGET = Target("repo", 0)  # of a runner that its host shows, and the database had lost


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
    def can_take_a_job(self) -> bool:
        return self.state in (State.REGISTERING, State.STARTING, State.IDLE) and self.in_service
