"""A file system that jobs write to, and how much of it has to stay free."""

from dataclasses import dataclass

SHARE = 10  # At most one part in this many of a smaller file system has to stay free.
MIN_FREE_INODES = 20_000  # This is enough for a runner's own files and a checkout.


@dataclass(frozen=True, slots=True)
class Disk:
    """The usage of one file system. A figure is None if the file system sets no such limit."""

    folder: str  # This is the first of the jobs' folders that is on this file system.
    holds_runners: bool = False
    total: int | None = None  # `total` and `free` are in bytes.
    free: int | None = None
    total_inodes: int | None = None
    free_inodes: int | None = None
    read_only: bool = False

    def floor(self, min_free_disk: int) -> int:
        """Return how many bytes must stay free.

        `min_free_disk` is chosen for the disk that holds the runners. A small /tmp could never meet
        it, so other file systems need only a share of their size.
        """
        if self.holds_runners or self.total is None:
            return min_free_disk
        return min(min_free_disk, self.total // SHARE)

    def inode_floor(self, min_free_disk: int) -> int:
        return min(MIN_FREE_INODES, (self.total_inodes or 0) // SHARE) if min_free_disk else 0
