"""A folder that a host keeps from one job for later jobs."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class KeptCache:
    name: str  # This is the name of its archive or volume on its host.
    key: str  # This is the `LaunchSpec.cache_key` of the runners that get it.
    contents: str  # "home", "tools", or a path in a container.
    variant: str  # Runners of one key get different caches if this differs, as by their path.
    size: int  # In bytes.
    used_at: float

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.key, self.contents, self.variant
