"""A folder or a download that a host keeps from one job for later jobs."""

from dataclasses import dataclass
from enum import StrEnum


class Fetched(StrEnum):
    """These are the `contents` of the caches that the host fetches itself, and no job writes."""

    DOWNLOAD = "download"  # The key is the file's host and path.
    ACTION = "action"  # The key is OWNER/REPO@COMMIT.


@dataclass(frozen=True, slots=True)
class KeptCache:
    name: str  # This is the name of the cache's archive or volume on its host.
    key: str  # Runners with this `LaunchSpec.cache_key` get the cache.
    contents: str  # This is "home", "tools", a path in a container, or one of `Fetched`.
    # Runners with the same key get separate caches if this differs, as their paths may.
    variant: str
    size: int  # The size is in bytes.
    used_at: float

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.key, self.contents, self.variant
