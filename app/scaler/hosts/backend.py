"""The calls that every backend answers. Their arguments and results are plain data."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from app.model.cache import KeptCache
from app.model.host import HostReport, Site
from app.model.instance import Adoptions, Instance, LaunchSpec, Release, RunnerLogs
from app.model.problem import CheckResult
from app.model.size import JobSize
from app.model.spec import Build
from app.retry import RetryableError
from app.settings import Host, Settings
from app.settings.builds import build_of
from app.settings.downloads import DownloadSettings
from app.settings.hosts import THIS_MACHINE
from app.settings.network import Network

_FROM_ENVIRONMENT = Network()
_NO_DOWNLOADS = DownloadSettings(enabled=False)
_NAMES_A_WRITTEN_FOLDER = re.compile(
    r"HOME|TMP|TEMP|\w*TMPDIR|\w*CACHE(_DIR|_HOME)?|AGENT_TOOLSDIRECTORY"
    r"|GRADLE_USER_HOME|CARGO_HOME|CARGO_TARGET_DIR|GOPATH",
    re.IGNORECASE,
)


class BackendError(RetryableError):
    """A backend's call failed. The message is for the operator, and quotes the engine's error."""


@dataclass(frozen=True)
class HostConfig:
    """The settings that a backend needs. All paths are on the machine where the backend runs."""

    name: str
    install_id: str  # A backend marks what it makes with this id, and touches nothing else.
    host: Host
    state_dir: Path
    secrets: tuple[Path, ...]  # No job may be able to read these paths.
    # These are all the hosts on the same machine, this one included.
    neighbours: Mapping[str, Host]
    # These are the images of the host's pools. None stands for GitHub's own runner.
    images: tuple[str | None, ...] = (None,)
    network: Network = _FROM_ENVIRONMENT  # Downloads and jobs use these network settings.
    # This is `admission.dir`, which applies only on the daemon's machine.
    admission_dir: Path | None = None
    is_former: bool = False  # A former host has left the settings, and is only wound down.
    builds: tuple[Build, ...] = ()  # These are the builds of the host's pools.
    # These are the variables in the host's or its pools' `env` that tell jobs where to write, each
    # with the folder that it names.
    env_folders: tuple[tuple[str, str], ...] = ()
    downloads: DownloadSettings = _NO_DOWNLOADS
    github_url: str = "https://github.com"  # The archives of public actions are fetched from here.

    @property
    def needs_release(self) -> bool:
        """This is false if every pool's image brings a runner of its own."""
        return None in self.images or not self.host.images_hold_the_runner

    @classmethod
    def of(
        cls, name: str, settings: Settings, install_id: str, network: Network = _FROM_ENVIRONMENT
    ) -> Self:
        secrets = (*settings.secret_paths, settings.token_file.with_name("read-token"))
        host = settings.hosts[name]
        machine = host.machine or THIS_MACHINE
        pools = [pool for pool in settings.pools.values() if name in settings.hosts_of(pool)]
        images = dict.fromkeys(pool.image or host.build.image for pool in pools)
        env_folders = dict.fromkeys(
            (variable, value)
            for env in [{**host.env, **pool.env} for pool in pools] or [host.env]
            for variable, value in env.items()
            if value.startswith("/") and _NAMES_A_WRITTEN_FOLDER.fullmatch(variable)
        )
        return cls(
            name,
            install_id,
            host,
            settings.state_dir,
            secrets,
            neighbours={n: each for n, each in settings.hosts.items() if each.machine == machine},
            images=tuple(images) or (host.build.image,),
            network=network,
            admission_dir=None if host.ssh else settings.admission.dir,
            builds=tuple(dict.fromkeys(build_of(pool, host) for pool in pools)),
            env_folders=tuple(env_folders),
            downloads=settings.downloads,
            github_url=settings.github.url,
        )

    @classmethod
    def of_former(cls, name: str, host: Host, settings: Settings, install_id: str) -> Self:
        return cls(name, install_id, host, settings.state_dir, (), {name: host}, is_former=True)


class Backend(Protocol):
    """Starts, lists and stops the runners of one host, and makes no decisions of its own.

    Calls may overlap. They raise no exception but `BackendError`.
    """

    async def configure(self, config: HostConfig) -> None:
        """Apply changed settings. The host's address never changes for an open backend."""

    async def changed(self) -> None:
        """Wait until `instances` or `report` may have something new to say."""

    async def site(self) -> Site:
        """Identify the place where the host keeps its runners, whichever address leads there."""

    async def purge(self, successor: str | None) -> None:
        """Remove everything that this host has left. The host has no runner, and will get none.

        `successor` names a host in the settings that has the same site. The files that the two
        hosts share are kept for the successor.
        """

    async def report(self) -> HostReport:
        """Describe the host, or raise BackendError while it cannot be reached or used."""

    async def pull_images(self) -> None:
        """Begin to pull the images that need no `Release`. `report` shows the progress."""
        return

    async def prepare(self, release: Release) -> None:
        """Fetch the release's package or image for later starts, unless the host has it."""

    async def start(self, spec: LaunchSpec) -> None:
        """Launch the runner, and return without waiting for it to listen."""

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        """Replace the sizes of all the runners' jobs. The keys are runner names.

        A runner whose job is not known has the size of the largest job that it could get.
        """

    async def instances(self) -> list[Instance]:
        """List this installation's runners on the host, including those that have exited.

        A backend raises BackendError rather than return a list that may be incomplete.
        """

    async def logs(self, name: str) -> RunnerLogs:
        """Return a runner's logs, which are empty if the runner is unknown or was stopped."""

    async def halt(self, name: str) -> None:
        """End a persistent runner's listener, and keep its folder."""

    async def stop(self, name: str) -> None:
        """End the runner if it runs, and remove its files. An unknown name is not an error."""

    async def caches(self) -> list[KeptCache]:
        """Return what the host keeps between jobs."""

    async def clear_caches(self, names: list[str]) -> None:
        """Delete the named caches. Running jobs are unaffected, since they have copies."""

    async def try_downloads(self) -> CheckResult | None:
        """Send a download through the download cache as an action would, if the host has both."""
        return None

    async def adopted(self) -> Adoptions:
        """Return the hand-registered runners in the host's `runner_dirs`."""

    async def kill_adopted(self, folder: str) -> None:
        """End the processes of the hand-registered runner in `folder`."""


# Opening a backend succeeds even while its engine is down, and closing it stops no runner.
OpenBackend = Callable[[HostConfig], AbstractAsyncContextManager[Backend]]
