"""An entry in the record of what the scaler did, would do, or refused to do."""

from dataclasses import dataclass
from enum import StrEnum


class Verb(StrEnum):
    LAUNCH = "launch"
    RETIRE = "retire"
    RESTART = "restart"
    REFUSE = "refuse"
    FAIL = "fail"
    DRAIN = "drain"
    RESUME = "resume"


@dataclass(frozen=True, slots=True)
class Decision:
    at: float
    verb: Verb
    pool: str | None
    host: str | None
    target: str | None
    reason: str
    dry_run: bool = False
    by_hand: bool = False
