"""What is written down about a runner before anything is made for it."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from app.backends.output import Progress
from app.backends.process.layout import PERSISTENT, RUNNER, UNLISTED, Layout, as_laid_out, real


class LaunchRecord(BaseModel):
    slot: Path = Field(validation_alias=AliasChoices("slot", "box"))
    uid: int
    owns_user: bool = False  # It holds the lease of a user from a group.
    package: Path | None = None  # if its copy shares files with one
    # A persistent runner that does not update itself has the package of this name.
    pinned_package: str | None = None
    cache_key: str | None = None
    kept: dict[str, str] = {}  # The variant of each cache that it gets, by the cache's contents.
    receipt: str = ""  # This is the value that its receipt was given.
    # A runner that an earlier release started works directly in these two caches.
    tools: Path | None = None
    home: Path | None = None
    guard_name: str = ""  # This is the secret name of its `guard_folder`.
    temporary: Path | None = None  # holds its TMPDIR
    pid: int | None = None
    started: str | None = None
    progress: Progress = Progress()  # as of the last truncation of its output

    @property
    def folder(self) -> Path:
        return real(self.slot) / RUNNER

    @property
    def guard_folder(self) -> Path:
        """Holds the files that the daemon and the guard share. Other job users cannot find it."""
        return real(self.slot) / UNLISTED / self.guard_name if self.guard_name else real(self.slot)

    @property
    def layout(self) -> Layout:
        return Layout(real(self.slot.parent.parent))

    @property
    def persistent(self) -> bool:
        return self.slot.parts[-2] == PERSISTENT

    @property
    def former_caches(self) -> list[Path]:
        return [as_laid_out(cache) for cache in (self.tools, self.home) if cache]

    @property
    def paths(self) -> list[Path]:
        """All that must stay for as long as the runner does."""
        return [path for path in (self.slot, self.package, self.tools, self.home) if path]
