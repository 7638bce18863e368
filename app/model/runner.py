"""A runner, from the intent to start it until the last trace of it is gone."""

from dataclasses import dataclass
from enum import StrEnum

from app.model.directory import Target
from app.model.labels import Labels


class Kind(StrEnum):
    EPHEMERAL = "ephemeral"
    PERSISTENT = "persistent"
    ADOPTED = "adopted"  # registered by hand, and started by its own service


class State(StrEnum):
    REGISTERING = "registering"  # the intent is stored; nothing runs yet
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    OFFLINE = "offline"  # registered, but not listening
    UNREGISTERED = "registration-gone"
    RETIRING = "retiring"
    GONE = "gone"  # nothing runs any more; its registration or its job is still to be settled


@dataclass(frozen=True, slots=True)
class Runner:
    name: str
    kind: Kind
    pool: str | None  # None when adopted
    host: str
    target: Target
    labels: Labels
    state: State
    created_at: float
    state_since: float
    github_id: int | None = None
    job_id: int | None = None  # the job that it runs, once GitHub has said so
    last_job_at: float | None = None  # when it last took a job
    draining: bool = False
    leaving: bool = False  # to be removed as soon as it has no job
    recipe: str = ""  # the `Pool.recipe` that it was started with
    folder: str | None = None  # of an adopted runner

    @property
    def key(self) -> str:
        """Unique, unlike the name: hand-registered runners are all named after their machine."""
        return f"{self.name}@{self.target.id}" if self.kind is Kind.ADOPTED else self.name

    @property
    def is_standing(self) -> bool:
        """Persistent or adopted, and meant to stay, though perhaps offline."""
        ending = self.leaving or self.state in (State.UNREGISTERED, State.RETIRING, State.GONE)
        return self.kind is not Kind.EPHEMERAL and not ending

    @property
    def job_is_unknown(self) -> bool:
        """It has taken a job, and GitHub has not yet said which."""
        unlearned = self.job_id is None and self.last_job_at is not None
        return unlearned and self.state in (State.BUSY, State.GONE)

    @property
    def can_take_a_job(self) -> bool:
        ready = self.state in (State.REGISTERING, State.STARTING, State.IDLE)
        return ready and not self.draining and not self.leaving
