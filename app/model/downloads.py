"""What a host's download cache has served."""

from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True, slots=True)
class Downloaded:
    cached_bytes: int = 0  # These came from the host's disk, or from another job's download.
    fetched_bytes: int = 0  # These came from the network.

    def __add__(self, other: Self) -> Self:
        cached, fetched = other.cached_bytes, other.fetched_bytes
        return type(self)(self.cached_bytes + cached, self.fetched_bytes + fetched)

    @property
    def hit_rate(self) -> float | None:
        """This is the share of the bytes that came from disk, if there were any bytes."""
        total = self.cached_bytes + self.fetched_bytes
        return self.cached_bytes / total if total else None


@dataclass(frozen=True, slots=True)
class DownloadsReport:
    served: Downloaded = field(default_factory=Downloaded)
    since: float = 0.0  # The daemon or the agent began to count `served` at this time.
    files: int = 0
    stored_bytes: int = 0
