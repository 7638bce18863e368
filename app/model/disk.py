"""A file system that jobs write to, and how much of it has to stay free."""

from dataclasses import dataclass

SHARE = 10  # A floor that follows a file system's size is one part in this many.
MIN_FREE_INODES = 20_000  # enough for a runner's own files and a checkout


@dataclass(frozen=True, slots=True)
class Disk:
    """None means that the file system sets no such limit."""

    folder: str  # the first of the jobs' folders that is on it
    holds_runners: bool = False
    total: int | None = None  # bytes
    free: int | None = None
    total_inodes: int | None = None
    free_inodes: int | None = None
    read_only: bool = False

    def floor(self, min_free_disk: int) -> int:
        """The setting is sized for the runners' disk. A small /tmp could never meet it."""
        if self.holds_runners or self.total is None:
            return min_free_disk
        return min(min_free_disk, self.total // SHARE)

    def inode_floor(self, min_free_disk: int) -> int:
        return min(MIN_FREE_INODES, (self.total_inodes or 0) // SHARE) if min_free_disk else 0
