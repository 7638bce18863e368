"""A job that a runner has taken, and that the job hooks keep from starting."""

from dataclasses import dataclass

from app.model.reason import Reason


@dataclass(frozen=True, slots=True)
class Hold:
    since: float  # This time is by the daemon's clock, not the host's.
    position: int  # The job at position 1 starts next.
    # This says why the job is held now, which may differ from why it was first held.
    reason: Reason
