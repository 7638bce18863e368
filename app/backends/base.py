"""Holds what all backends share. `app.scaler.hosts.backend` defines the calls that they answer."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from app.model.cache import KeptCache
from app.model.instance import Adoptions, RunnerLogs
from app.model.size import JobSize
from app.scaler.hosts.backend import Backend, BackendError, HostConfig

log = logging.getLogger(__name__)

GUARD = "guard.sh"  # This is the guard's key in `hooks.SCRIPTS`.

T = TypeVar("T")


@contextmanager
def contained(complaint: str) -> Iterator[None]:
    """Turn any exception into a `BackendError`, so that it fails one host and not the daemon."""
    try:
        yield
    except BackendError:
        raise
    except Exception as error:
        log.debug("%s", complaint, exc_info=True)
        raise BackendError(f"{complaint} ({type(error).__name__}: {error})") from error


def guarded(env: Mapping[str, str], files: str, refusal: str, **hooks: str) -> dict[str, str]:
    """Return `env` with the guard's variables added. A hook that `env` names runs after ours.

    `files` is the folder of `LaunchSpec.files`, `refusal` is the file that the guard writes its
    reason to, and `hooks` are our scripts for `started` and, if there is one, `completed`.
    """
    ours = {
        "STABLEHAND_GUARD_FILES": files,
        "STABLEHAND_GUARD_REFUSAL": refusal,
        "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE": "1",
    }
    for moment, script in hooks.items():
        variable = f"ACTIONS_RUNNER_HOOK_JOB_{moment.upper()}"
        ours[variable] = script
        if env.get(variable):
            ours[f"STABLEHAND_NEXT_JOB_{moment.upper()}"] = env[variable]
    return {**env, **ours}


class BackendContext:
    """This holds the state that the parts of one backend share."""

    def __init__(self, config: HostConfig, tasks: asyncio.TaskGroup) -> None:
        self.config = config
        self.host = config.name
        self.install_id = config.install_id
        self.sizes: dict[str, JobSize] = {}  # This maps a runner's name to the size of its job.
        self.news = asyncio.Event()
        self._tasks = tasks

    def changed(self) -> None:
        self.news.set()

    def spawn(self, work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        """Start a task that ends with the backend. If the task fails, the daemon stops."""
        return self._tasks.create_task(work, name=f"{name} on {self.host}")


class BaseBackend(Backend):
    """The default methods suit a host that has only ephemeral runners."""

    def __init__(self, context: BackendContext) -> None:
        self._context = context

    async def configure(self, config: HostConfig) -> None:
        self._context.config = config

    async def changed(self) -> None:
        await self._context.news.wait()
        self._context.news.clear()

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        self._context.sizes = sizes

    async def logs(self, name: str) -> RunnerLogs:
        found = (each for each in await self.instances() if each.name == name)
        return next((RunnerLogs(each.exit_code, each.output) for each in found), RunnerLogs())

    async def halt(self, name: str) -> None:
        raise BackendError("persistent runners need a process host")

    async def caches(self) -> list[KeptCache]:
        return []

    async def clear_caches(self, names: list[str]) -> None:
        """Do nothing, since this host keeps no caches."""

    async def adopted(self) -> Adoptions:
        return Adoptions()

    async def kill_adopted(self, folder: str) -> None:
        raise BackendError("adopted runners need a process host")

    async def aclose(self) -> None:
        """Close connections and end tasks, without stopping any runner."""
