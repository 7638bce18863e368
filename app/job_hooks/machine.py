"""Performs every operation on one machine's admission folder and runner folders.

Arguments and results are plain values, so that the caller can be on another machine.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from app.job_hooks import runners, tail
from app.job_hooks.files import AdmissionError, explain
from app.job_hooks.folder import NO_FOLDER, Folder
from app.job_hooks.outside import OutsideUse
from app.job_hooks.queue import SlotFile
from app.job_hooks.runners import HookPaths, HookStatus
from app.planner.hook_queue import AdmissionLimits

# The hooks trust the file `outside` for this many seconds, in case the daemon has died.
OUTSIDE_LIFE = 60
ROTATE_AT = 4 * 2**20


@dataclass(frozen=True, slots=True)
class HookFiles:
    is_on: bool
    texts: dict[str, str]  # The key is a file's name. A file that is not listed stays as it is.
    outside: OutsideUse | None = None
    create: bool = False  # If this is true, the folder is made even while admission control is off.


@dataclass(frozen=True, slots=True)
class HookChange:
    """The result of installing or uninstalling the hooks in one runner's folder."""

    folder: str
    changed: bool = False
    is_managed: bool = False  # Stablehand starts this runner, and gives it the hooks at each start.
    needs_restart: bool = False
    own_hooks: tuple[str, ...] = ()
    # The runner's listener calls scripts in these folders until it is restarted.
    still_needs: tuple[str, ...] = ()
    error: str | None = None


class MachineHooks:
    """Methods raise `AdmissionError` or `OSError`. Times are by this machine's clock."""

    async def cores(self) -> int:
        return os.cpu_count() or 1

    async def publish(self, paths: HookPaths, files: HookFiles) -> None:
        await asyncio.to_thread(_publish, paths, files)

    async def limits(self, paths: HookPaths) -> AdmissionLimits | None:
        return await asyncio.to_thread(paths.folder.limits) if paths.folder else None

    async def entries(self, paths: HookPaths) -> list[SlotFile]:
        return await asyncio.to_thread(paths.folder.live_entries) if paths.folder else []

    async def read_log(self, paths: HookPaths, cursors: dict[str, tail.Cursor]) -> tail.LogBatch:
        """Read the log's next lines. Pass the batch's cursors again once its lines are stored."""
        if paths.folder is None:
            return tail.LogBatch()
        return await asyncio.to_thread(_read_log, paths.folder, cursors)

    async def statuses(self, paths: HookPaths, folders: list[str]) -> list[HookStatus]:
        return await asyncio.to_thread(runners.statuses, map(runners.resolved, folders), paths)

    async def configured_runners(self, paths: HookPaths) -> list[str]:
        return list(map(str, await asyncio.to_thread(runners.configured_runners, paths)))

    async def hooked_runners(self, paths: HookPaths) -> list[str]:
        return list(map(str, await asyncio.to_thread(runners.hooked_runners, paths)))

    async def remove_folder(self, paths: HookPaths, needed: list[str]) -> None:
        """Remove the admission folder, but keep its scripts if `needed` lists their folder."""
        if paths.folder:
            await asyncio.to_thread(paths.folder.remove, str(paths.folder.scripts) in needed)

    async def install(self, paths: HookPaths, folders: list[str]) -> list[HookChange]:
        return await asyncio.to_thread(_install, paths, folders)

    async def uninstall(self, folders: list[str]) -> list[HookChange]:
        return await asyncio.to_thread(_uninstall, folders)


@contextlib.contextmanager
def as_owner_of(path: Path) -> Iterator[None]:
    """If running as root, act as the owner of `path`.

    Files then keep their owners, and a link that a job planted gains nothing. The change of user
    affects the whole process, which must therefore be doing nothing else.
    """
    if os.geteuid() != 0 or not path.exists():
        yield
        return
    owner, group = path.stat(), os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


def _publish(paths: HookPaths, files: HookFiles) -> None:
    folder, is_needed = paths.folder, files.is_on or files.create
    if folder is None and is_needed:
        raise AdmissionError(NO_FOLDER)
    if folder and (is_needed or folder.path.exists()):
        outside = (
            {"outside": files.outside.text(time.time() + OUTSIDE_LIFE)} if files.outside else {}
        )
        folder.publish(files.texts | outside, files.is_on)


def _read_log(folder: Folder, cursors: dict[str, tail.Cursor]) -> tail.LogBatch:
    batch = tail.read_batch(folder.log, cursors, time.time())
    is_long = batch.cursors.get(folder.log.name, tail.Cursor()).offset > ROTATE_AT
    if is_long and batch.cursors == cursors:  # Every line of the log has been stored.
        folder.rotate_log()
    return batch


def _install(paths: HookPaths, folders: list[str]) -> list[HookChange]:
    if (shared := paths.folder) is None:
        raise AdmissionError(NO_FOLDER)
    listeners = runners.listeners()

    def add(runner: Path) -> HookChange:
        if runners.is_managed(runner, paths):
            return HookChange(str(runner), is_managed=True)
        listener = listeners.get(runner)
        inherited = runners.environment_of(listener)
        with as_owner_of(runner):
            changed = runners.install(runner, shared, inherited, listeners)
        found = runners.status(runner, shared, listener)
        stale = found.needs_restart or (changed and listener is not None)
        return HookChange(str(runner), changed, needs_restart=stale, own_hooks=found.own_hooks)

    return [_attempt(add, folder) for folder in folders]


def _uninstall(folders: list[str]) -> list[HookChange]:
    listeners = runners.listeners()

    def remove(runner: Path) -> HookChange:
        with as_owner_of(runner):
            changed, needed = runners.uninstall(runner, listeners)
        stale = bool(needed) and runner in listeners
        return HookChange(str(runner), changed, needs_restart=stale, still_needs=tuple(needed))

    return [_attempt(remove, folder) for folder in folders]


def _attempt(change: Callable[[Path], HookChange], folder: str) -> HookChange:
    """Return an error as a result, so that the other runners are still changed."""
    try:
        return change(runners.resolved(folder))
    except (OSError, AdmissionError) as error:
        return HookChange(folder, error=explain(error))
