"""An entry in the record of what the scaler did, would do, or refused to do."""

from dataclasses import dataclass
from typing import Literal

Verb = Literal["launch", "retire", "restart", "refuse", "fail", "drain", "resume"]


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
