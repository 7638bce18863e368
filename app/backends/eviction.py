"""Chooses the caches that a host must delete. The least recently used go first."""

from collections.abc import Iterable

from app.model.cache import KeptCache
from app.model.disk import Disk

UNUSED_LIFETIME = 14 * 86400
# Caches are evicted a little above the disk floor, so that the floor never blocks a job.
HEADROOM = 1.2


def disk_shortfall(disk: Disk | None, min_free_disk: int, runner_size: int = 0) -> int:
    """Return how many more bytes must be free for the next runner to start."""
    if disk is None or disk.free is None or disk.read_only:
        return 0
    return max(0, int(disk.floor(min_free_disk) * HEADROOM) + runner_size - disk.free)


def lacks_inodes(disk: Disk | None, min_free_disk: int) -> bool:
    if disk is None or disk.free_inodes is None or disk.read_only:
        return False
    return disk.free_inodes < disk.inode_floor(min_free_disk) * HEADROOM


def evictions(caches: Iterable[KeptCache], budget: int, shortfall: int, now: float) -> list[str]:
    """Return the names of the caches to delete.

    A cache that alone exceeds the budget goes first, so that it does not push out all the others.
    """
    ordered = sorted(caches, key=lambda cache: (cache.size <= budget, cache.used_at))
    excess = max(shortfall, sum(cache.size for cache in ordered) - budget)
    evicted = []
    for cache in ordered:
        if excess > 0 or now - cache.used_at > UNUSED_LIFETIME:
            evicted.append(cache.name)
            excess -= cache.size
    return evicted
