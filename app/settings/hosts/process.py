"""A host whose runners are processes."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from app.model.spec import Build
from app.settings.fields import (
    FilePath,
    Live,
    RunnerPath,
    Size,
    UserName,
    Words,
)
from app.settings.hosts.base import BaseHost


class ProcessHost(BaseHost):
    backend: Literal["process"] = "process"
    """Runners are processes on this machine."""
    root: RunnerPath = Field(Path("~/stablehand-runners"), validate_default=True)
    """Holds runner folders and the package cache. No spaces, and outside `state_dir`."""
    run_as: UserName | None = None
    """The user that jobs run as. A host that a pool uses needs this or `trust_jobs`."""
    trust_jobs: bool = False
    """Run jobs as the daemon's own user, who can read the App's key."""
    runner_dirs: Words[FilePath] = ()
    """Folders of hand-registered runners to adopt; paths or globs."""
    tool_cache_size: Live[Size] = 5 * 10**9
    """The most that each private repo's tool cache keeps between jobs; 0 keeps none."""

    @property
    def is_local(self) -> bool:
        return True

    @property
    def build(self) -> Build:
        return Build(user=self.run_as)

    @property
    def runs_job_hooks(self) -> bool:
        return True
