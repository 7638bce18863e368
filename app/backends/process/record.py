"""What is written down about a runner before anything is made for it."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from app.backends.output import Progress
from app.backends.process.layout import PERSISTENT, RUNNER, Layout, as_laid_out, real


class LaunchRecord(BaseModel):
    slot: Path = Field(validation_alias=AliasChoices("slot", "box"))
    uid: int
    package: Path | None = None  # if its copy shares files with one
    cache_key: str | None = None
    tools: Path | None = None  # a kept cache that is lent to it
    home: Path | None = None  # likewise
    temporary: Path | None = None  # holds its TMPDIR
    pid: int | None = None
    started: str | None = None
    progress: Progress = Progress()  # as of the last truncation of its output

    @property
    def folder(self) -> Path:
        return real(self.slot) / RUNNER

    @property
    def layout(self) -> Layout:
        return Layout(real(self.slot.parent.parent))

    @property
    def persistent(self) -> bool:
        return self.slot.parts[-2] == PERSISTENT

    @property
    def caches(self) -> list[Path]:
        return [as_laid_out(cache) for cache in (self.tools, self.home) if cache]

    @property
    def paths(self) -> list[Path]:
        """All that must stay for as long as the runner does."""
        return [path for path in (self.slot, self.package, self.tools, self.home) if path]
