"""A job that a runner has taken, and that the job hooks keep from starting."""

from dataclasses import dataclass

from app.model.reason import Reason


@dataclass(frozen=True, slots=True)
class Hold:
    since: float  # by our clock
    position: int  # 1 is next
    reason: Reason  # as it is now
