"""Defines the record that is saved for a runner before anything is made for that runner."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from app.backends.output import Progress
from app.backends.process.layout import PERSISTENT, RUNNER, UNLISTED, Layout, as_laid_out, real


class LaunchRecord(BaseModel):
    slot: Path = Field(validation_alias=AliasChoices("slot", "box"))
    uid: int
    owns_user: bool = False  # The runner holds the lease of a user from a group.
    package: Path | None = None  # This is set if the runner's copy shares files with a package.
    # This names the package of a persistent runner that does not update itself.
    pinned_package: str | None = None
    cache_key: str | None = None
    # This maps the contents of each cache that the runner gets to its variant.
    kept: dict[str, str] = {}
    receipt: str = ""  # This value was written to the runner's receipt file.
    # A runner that an earlier release started works directly in these two caches.
    tools: Path | None = None
    home: Path | None = None
    guard_name: str = ""  # This is the secret name of `guard_folder`.
    temporary: Path | None = None  # This folder holds the runner's TMPDIR.
    pid: int | None = None
    started: str | None = None
    progress: Progress = Progress()  # This was the progress when the output was last truncated.

    @property
    def folder(self) -> Path:
        return real(self.slot) / RUNNER

    @property
    def guard_folder(self) -> Path:
        """This folder holds what the daemon and the guard share. Other job users cannot find it."""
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
        """These paths must exist for as long as the runner does."""
        return [path for path in (self.slot, self.package, self.tools, self.home) if path]
