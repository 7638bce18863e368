"""What every backend does: start a finished launch spec, list, stop. It decides nothing."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from app.model.host import HostReport, Platform
from app.model.labels import Labels
from app.retry import RetryableError
from app.settings import Settings

log = logging.getLogger(__name__)

GUARD = "guard.sh"  # in `Context.hooks_dir`


class BackendError(RetryableError):
    """A sentence for the operator, in the engine's own words where it gave any."""


@contextmanager
def contained(complaint: str) -> Iterator[None]:
    """Whatever a library raises, or a strange reply causes, costs one host and not the daemon."""
    try:
        yield
    except BackendError:
        raise
    except Exception as error:
        log.debug("%s", complaint, exc_info=True)
        raise BackendError(f"{complaint} ({type(error).__name__}: {error})") from error


class Phase(StrEnum):
    STARTING = "starting"
    LISTENING = "listening"
    WORKING = "working"  # it has a job, as far as this host can tell
    EXITED = "exited"


@dataclass(frozen=True, slots=True)
class Instance:
    """A runner's process, container or Pod."""

    name: str
    phase: Phase
    took_job: bool = False  # since it was last started
    exit_code: int | None = None  # the listener's own; None if it runs, or if nobody saw it end
    output: str = ""  # its last lines, once it has exited
    problem: str | None = None  # why it is not starting


@dataclass(frozen=True, slots=True)
class Release:
    """A version of the Actions runner, as GitHub lists it for one platform."""

    version: str
    platform: Platform
    url: str
    sha256: str | None
    token: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Registration:
    """What `config.sh` needs to register a persistent runner."""

    url: str
    token: str = field(repr=False)
    labels: Labels
    group: str | None = None


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    """With neither `jit_config` nor `registration`, it restarts a persistent runner."""

    name: str
    env: Mapping[str, str] = field(repr=False)  # the settings' `env`, and the guard's rules
    jit_config: str | None = field(default=None, repr=False)
    registration: Registration | None = None
    cache_key: str | None = None  # names the tool cache that it may share; None for none


@dataclass(frozen=True, slots=True)
class BackendContext:
    """What a backend is built from."""

    host: str
    settings: Callable[[], Settings]  # those in force
    install_id: str  # marks what this installation made; nothing else is touched
    hooks_dir: Path  # holds the guard, and the scripts that it calls
    changed: Callable[[], None]  # call when `instances` or `report` would now say something new


class Backend(AbstractAsyncContextManager["Backend"], Protocol):
    """Entering never fails because an engine is down, and leaving stops no runner.

    Methods raise `BackendError` and nothing else, and may be called side by side.
    """

    async def report(self) -> HostReport:
        """Raises while the host cannot be reached or used."""

    async def prepare(self, release: Release) -> None:
        """Get the package or image ready, so that later starts use it. Quick when it is ready."""

    async def start(self, spec: LaunchSpec) -> None:
        """Returns once the runner is launched, without waiting for it to listen."""

    async def instances(self) -> list[Instance]:
        """All of this installation's on this host, exited ones too. Raises rather than guess."""

    async def stop(self, name: str) -> None:
        """End it if it runs, and remove all that it left. Fine if there is no such thing."""
