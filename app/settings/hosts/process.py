"""Defines the settings of a host whose runners are processes."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from app.model.host import Platform
from app.model.problem import CheckResult, Passed, note
from app.model.spec import Build
from app.settings.fields import Choice, HostPath, Limit, Live, RunnerPath, Size, Words, matching
from app.settings.hosts.base import MAX_PROCESSES, BaseHost

_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
RunAs = Annotated[
    str, matching(f"%?{_NAME}", "write a group, like %stablehand-jobs, or a user, like ci")
]


class HomeLink(NamedTuple):
    """An entry of `home_links`, which is written as `PATH` or as `~OWNER/PATH`."""

    owner: str | None  # None stands for the job's own user.
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        named = re.fullmatch(f"~({_NAME})?(?:/(.*))?", text)
        owner, inside = (named[1], named[2] or "") if named else (None, text)
        path = PurePosixPath(inside)
        if path.is_absolute() or not path.parts or ".." in path.parts:
            raise ValueError(f'{text!r} is not a path inside a home folder, like "~tools/.rustup"')
        return cls(owner, str(path))

    def __str__(self) -> str:
        return f"~{self.owner}/{self.path}" if self.owner else self.path


class ProcessHost(BaseHost):
    has_persistent_runners: ClassVar[bool] = True
    runs_images: ClassVar[bool] = False
    images_hold_the_runner: ClassVar[bool] = False
    unblocks_by_itself: ClassVar[bool] = True

    backend: Literal["process"] = "process"
    """Runners are processes on this machine."""
    root: RunnerPath = Field(Path("~/stablehand-runners"), validate_default=True)
    """The folder for runners and their packages. It must have no spaces, and be outside
    `state_dir`."""
    run_as: RunAs | None = None
    """`%GROUP` gives each runner one of that group's users to itself. A plain name is one user that
    all jobs share. A host that a pool uses needs this or `trust_jobs`."""
    trust_jobs: bool = False
    """Run jobs as the daemon's own user, who can read the App's key."""
    runner_dirs: Words[HostPath] = ()
    """Folders of hand-registered runners to adopt; paths or globs."""
    home: Choice[Literal["fresh", "repo", "account"]] | None = None
    """A job's HOME: empty, a copy of what its repo's default branch left, or the shared user's own.
    By default `fresh`, but on macOS with one shared user `account`."""
    home_links: Words[Annotated[str, AfterValidator(lambda text: str(HomeLink.parse(text)))]] = ()
    """Paths that each job's home links to: `~USER/PATH`, or a `PATH` in the shared user's home."""
    max_processes: Live[Limit] = MAX_PROCESSES
    """A job that has this many processes and threads is ended."""
    cache_budget: Live[Size] = 50 * 10**9
    """The most disk space that all caches on this host may take together."""
    tool_cache_size: Live[Size] = 0
    """Each pool keeps a private repo's tool cache up to this size. With 0, none is kept."""

    @property
    def job_group(self) -> str | None:
        return self.run_as[1:] if self.run_as and self.run_as.startswith("%") else None

    @property
    def links(self) -> list[HomeLink]:
        return [HomeLink.parse(text) for text in self.home_links]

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

    def likely_platform(self, daemon: Platform) -> Platform:
        return daemon

    def missing_isolation(self) -> str | None:
        if self.run_as or self.trust_jobs:
            return None
        risk = "tamper with its agent" if self.ssh else "read the App's key"
        return (
            f"jobs could {risk}; set `run_as` to the group that `stablehand hosts users` makes, "
            "or `trust_jobs = true`"
        )

    def describe_isolation(self, name: str) -> list[CheckResult]:
        if self.job_group:
            summary = f"Each runner has a user of {self.run_as} to itself, who reaches no secret."
            return [Passed(f"host {name}", summary)]
        if self.run_as:
            user = f"{self.run_as}, who reaches no secret"
            headline = f"All jobs run as {user}, but each job can change the others."
        elif self.ssh:
            headline = f"Jobs run as the user of {self.ssh}, and can tamper with its agent."
        else:
            headline = "Jobs run as the daemon's user, and can read the App's key."
        step = "Run `stablehand hosts users`, and set `run_as` to the group that it makes."
        return [note(f"host {name}", "shared-user", headline, step)]

    @property
    def paths_open_to_jobs(self) -> list[tuple[str, Path]]:
        return [("root", self.root)] if self.is_local else []

    @property
    def named_files(self) -> dict[str, Path]:
        return {}

    @property
    def runner_root(self) -> Path:
        return self.root

    @property
    def adopted_dirs(self) -> tuple[Path, ...]:
        return self.runner_dirs

    @property
    def belongings(self) -> str:
        return f"its packages, caches and other folders in {self.root}"

    @model_validator(mode="after")
    def _a_group_has_no_home(self) -> Self:
        if self.job_group and self.home == "account":
            raise ValueError(
                '`home = "account"` needs one shared user in `run_as`, because the home of a '
                "group's user is emptied after each job"
            )
        unowned = [link.path for link in self.links if not link.owner]
        if self.job_group and unowned:
            raise ValueError(
                f"with a group in `run_as`, say in `home_links` whose home holds {unowned[0]}, "
                f'as in "~tools/{unowned[0]}"'
            )
        return self
