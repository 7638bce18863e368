"""What the scaler asks of every backend. Each call takes and returns values, and nothing else."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from app.model.cache import KeptCache
from app.model.host import HostReport, Site
from app.model.instance import Adoptions, Instance, LaunchSpec, Release, RunnerLogs
from app.model.size import JobSize
from app.model.spec import Build
from app.retry import RetryableError
from app.settings import Host, Settings
from app.settings.builds import build_of
from app.settings.hosts import THIS_MACHINE
from app.settings.network import Network

_FROM_ENVIRONMENT = Network()
_NAMES_A_WRITTEN_FOLDER = re.compile(
    r"HOME|TMP|TEMP|\w*TMPDIR|\w*CACHE(_DIR|_HOME)?|AGENT_TOOLSDIRECTORY"
    r"|GRADLE_USER_HOME|CARGO_HOME|CARGO_TARGET_DIR|GOPATH",
    re.IGNORECASE,
)


class BackendError(RetryableError):
    """A sentence for the operator, in the engine's own words where it gave any."""


@dataclass(frozen=True)
class HostConfig:
    """Its paths are on the machine where the backend runs."""

    name: str
    install_id: str  # marks what this installation made; nothing else is touched
    host: Host
    state_dir: Path
    secrets: tuple[Path, ...]  # what no job may reach
    neighbours: Mapping[str, Host]  # every host on that machine
    images: tuple[str | None, ...] = (None,)  # of the pools that use it; None is GitHub's runner
    network: Network = _FROM_ENVIRONMENT  # for downloads and jobs
    admission_dir: Path | None = None  # This is the setting, which is for the daemon's machine.
    is_former: bool = False  # The settings have lost this host, so it is only wound down.
    builds: tuple[Build, ...] = ()  # of the pools that use it
    # Each variable in its `env` or its pools' that tells jobs where to write, with that folder.
    env_folders: tuple[tuple[str, str], ...] = ()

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
        )

    @classmethod
    def of_former(cls, name: str, host: Host, settings: Settings, install_id: str) -> Self:
        return cls(name, install_id, host, settings.state_dir, (), {name: host}, is_former=True)


class Backend(Protocol):
    """It decides nothing. Calls may overlap, and raise `BackendError` and nothing else."""

    async def configure(self, config: HostConfig) -> None:
        """The settings have changed, though not the host's address."""

    async def changed(self) -> None:
        """Returns once `instances` or `report` may have something new to say."""

    async def site(self) -> Site:
        """Say where this is, so that two addresses of one place are known to be the same."""

    async def purge(self, successor: str | None) -> None:
        """Remove all that this host has left. It has no runner, and will get none.

        `successor` is a host in the settings that has the same site, and may use what is shared.
        """

    async def report(self) -> HostReport:
        """Raises while the host cannot be reached or used."""

    async def pull_images(self) -> None:
        """Begin to get the images that need no `Release`. `report` tells how that goes."""
        return

    async def prepare(self, release: Release) -> None:
        """Get the package or image ready, so that later starts use it. Quick when it is ready."""

    async def start(self, spec: LaunchSpec) -> None:
        """Returns once the runner is launched, without waiting for it to listen."""

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        """Give the size of each runner's job, by the runner's name, in place of all earlier sizes.

        A runner whose job is not known has the size of the largest job that it could get.
        """

    async def instances(self) -> list[Instance]:
        """All of this installation's on this host, exited ones too. Raises rather than guess."""

    async def logs(self, name: str) -> RunnerLogs:
        """Of a runner that has not been stopped. Empty if there is no such thing."""

    async def halt(self, name: str) -> None:
        """End a persistent runner's listener, and keep its folder."""

    async def stop(self, name: str) -> None:
        """End it if it runs, and remove all that it left. Fine if there is no such thing."""

    async def caches(self) -> list[KeptCache]:
        """Return what the host keeps between jobs."""

    async def clear_caches(self, names: list[str]) -> None:
        """Delete those caches. Running jobs have copies of their own."""

    async def adopted(self) -> Adoptions:
        """The hand-registered runners in the host's `runner_dirs`."""

    async def kill_adopted(self, folder: str) -> None:
        """End the processes of one of those."""


# Entering never fails because an engine is down, and leaving stops no runner.
OpenBackend = Callable[[HostConfig], AbstractAsyncContextManager[Backend]]
