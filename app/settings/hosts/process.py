"""A host whose runners are processes."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from app.model.spec import Build
from app.settings.fields import (
    Choice,
    HostPath,
    Live,
    RunnerPath,
    Size,
    UserName,
    Words,
)
from app.settings.hosts.base import BaseHost


def _inside_home(text: str) -> str:
    path = PurePosixPath(text.removeprefix("~/"))
    if path.is_absolute() or not path.parts or ".." in path.parts or text == "~":
        raise ValueError(f'{text!r} is not a path inside the home folder, like ".rustup"')
    return str(path)


class ProcessHost(BaseHost):
    backend: Literal["process"] = "process"
    """Runners are processes on this machine."""
    root: RunnerPath = Field(Path("~/stablehand-runners"), validate_default=True)
    """Holds runner folders and the package cache. No spaces, and outside `state_dir`."""
    run_as: UserName | None = None
    """The user that jobs run as. A host that a pool uses needs this or `trust_jobs`."""
    trust_jobs: bool = False
    """Run jobs as the daemon's own user, who can read the App's key."""
    runner_dirs: Words[HostPath] = ()
    """Folders of hand-registered runners to adopt; paths or globs."""
    home: Choice[Literal["repo", "fresh", "account"]] | None = None
    """A job's HOME: kept per pool and private repo, new for each job, or the job user's own.
    By default `repo`, and on macOS `account`, which has the keychain."""
    home_links: Words[Annotated[str, AfterValidator(_inside_home)]] = ()
    """Paths in the job user's own home that each job's home links to."""
    cache_budget: Live[Size] = 50 * 10**9
    """The most that all caches kept on this host may take together."""
    tool_cache_size: Live[Size] = 5 * 10**9
    """The most that a pool keeps of one private repo's tool caches; 0 keeps none."""

    @property
    def is_local(self) -> bool:
        return not self.ssh

    @property
    def address(self) -> object:
        return type(self), self.ssh

    @property
    def build(self) -> Build:
        return Build(user=self.run_as)

    @property
    def runs_job_hooks(self) -> bool:
        return True
