"""Installs the job hooks in runners' folders, removes them, and checks that they work."""

import contextlib
import glob
import os
import pwd
import stat
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import psutil

from app.backends.machine import runner_processes
from app.backends.machine.processes import UNREADABLE
from app.files import read_regular, write_atomically
from app.job_hooks import envfile
from app.job_hooks.files import AdmissionError, explain
from app.job_hooks.folder import Folder
from app.job_hooks.report import HookCount
from app.job_hooks.wrappers import Wrappers
from app.model.units import counted
from app.settings import Settings
from app.settings.hosts import THIS_MACHINE

_TICK = 0.01  # The kernel gives a process's start time in steps of this many seconds.
_NO_WRAPPERS = "A missing hook would fail this runner's jobs: run `stablehand hooks install` again."

Listeners = Mapping[Path, psutil.Process]  # The key is the runner's folder.


@dataclass(frozen=True, slots=True)
class HookPaths:
    """The paths that the settings give for one machine's hooks and runners."""

    admission_dir: str | None
    roots: tuple[str, ...]  # These are the runner roots of the machine's process hosts.
    runner_dirs: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, machine: str = THIS_MACHINE) -> Self:
        hosts = settings.hosts_on(machine)
        folder = settings.admission_dir(machine)
        return cls(
            str(folder) if folder else None,
            tuple(str(host.runner_root) for host in hosts if host.runner_root),
            tuple(str(pattern) for host in hosts for pattern in host.adopted_dirs),
        )

    @property
    def folder(self) -> Folder | None:
        """Return the admission folder.

        Links are resolved in every part of the path but the last.
        """
        if not self.admission_dir:
            return None
        written = Path(self.admission_dir)
        return Folder(resolved(written.parent) / written.name)


@dataclass(frozen=True, slots=True)
class HookStatus:
    folder: str
    installed: bool
    needs_restart: bool = False  # The runner's listener started before `.env` last changed.
    own_hooks: tuple[str, ...] = ()  # These are the user's own hooks, which run after ours.
    problem: str | None = None

    @property
    def note(self) -> str | None:
        return self.problem or ("needs a restart" if self.needs_restart else None)


def resolved(path: str | Path) -> Path:
    """Make a path absolute. A relative path starts at the home folder on this machine."""
    whole = Path(path).expanduser()
    return (whole if whole.is_absolute() else Path.home() / whole).resolve()


def configured_runners(paths: HookPaths) -> list[Path]:
    """Return the runners' folders that `runner_dirs` matches, and skip any other match."""
    patterns = map(resolved, paths.runner_dirs)
    matches = (Path(match) for pattern in patterns for match in glob.glob(str(pattern)))  # noqa: PTH207
    return sorted({match.resolve() for match in matches if _is_runner(match)})


def is_managed(runner: Path, paths: HookPaths) -> bool:
    """Return whether Stablehand starts this runner, and so gives it the hooks at each start.

    Hooks in such a runner's `.env` would displace the guard.
    """
    roots = list(map(resolved, paths.roots))
    homes = (step for step in runner.parents if step.parent in roots)
    return any((home / "hooks/guard.sh").exists() for home in homes)


def listeners() -> Listeners:
    found = {}
    for process in runner_processes():
        if not process.is_worker:
            with contextlib.suppress(*UNREADABLE):
                found[process.folder] = psutil.Process(process.pid)
    return found


def environment_of(listener: psutil.Process | None) -> dict[str, str] | None:
    """Return a listener's environment, which shows hooks that are set outside `.env`."""
    with contextlib.suppress(*UNREADABLE):
        return listener.environ() if listener else None
    return None


def hooked_runners(paths: HookPaths) -> list[Path]:
    """Return the configured or running runners that have our hooks, or still need them."""

    def is_hooked(runner: Path) -> bool:
        with contextlib.suppress(OSError, AdmissionError):
            theirs = envfile.variables(_read_env(runner)).get("STABLEHAND_ADMISSION_DIR")
            if theirs:
                return runner in configured or theirs == str(paths.folder and paths.folder.path)
            return runner in configured and Wrappers(_env_path(runner)).folder.exists()
        return False

    configured = configured_runners(paths)
    return sorted(filter(is_hooked, {*configured, *listeners()}))


def install(
    runner: Path, shared: Folder, inherited: Mapping[str, str] | None, running: Listeners
) -> bool:
    """Install the hooks in a runner's folder, and return whether `.env` changed."""
    if not _is_runner(runner):
        raise AdmissionError("This is not a runner's folder: it has no .runner or config.sh.")
    if obstacle := _obstacle(runner, shared):
        raise AdmissionError(obstacle)
    text, wrappers = _read_env(runner), Wrappers(_env_path(runner))
    inherited = envfile.last_inherited(text) if inherited is None else inherited
    new = envfile.with_hooks(text, shared, wrappers.folder, inherited)
    if new != text:
        _check_owner(runner, text)
        _keep_for_listeners(runner, text, running)
    if new != text or wrappers.folder.parent.stat().st_uid == os.geteuid():
        # The wrappers come first, because a runner fails a job whose hook is missing.
        wrappers.install()
    return _write_env(runner, text, new)


def uninstall(runner: Path, running: Listeners) -> tuple[bool, list[str]]:
    """Return whether `.env` changed, and the folders that must stay until a restart."""
    text, wrappers = _read_env(runner), Wrappers(_env_path(runner))
    started_before = partial(_any_started_before, _readers_of_env(runner, running))
    if (new := envfile.without_hooks(text)) != text:
        _check_owner(runner, text)
        _keep_for_listeners(runner, text, running)
    changed = _write_env(runner, text, new)
    if not (needed := wrappers.still_needed(started_before)):
        wrappers.remove()
    return changed, needed


def _keep_for_listeners(runner: Path, text: str | None, running: Listeners) -> None:
    readers = _readers_of_env(runner, running)
    if readers and (scripts := envfile.scripts_named(text)):
        Wrappers(_env_path(runner)).keep_until_restart(
            scripts, partial(_any_started_before, readers)
        )


def _readers_of_env(runner: Path, running: Listeners) -> list[psutil.Process]:
    shared = os.path.realpath(runner / ".env")
    return [each for folder, each in running.items() if os.path.realpath(folder / ".env") == shared]


def _any_started_before(readers: list[psutil.Process], moment: float) -> bool:
    """Return whether a listener started before `moment`.

    A close call counts as yes, since removing a script too soon fails a job.
    """
    return any(_started_before(listener, moment + 2 * _TICK) for listener in readers)


def status(runner: Path, shared: Folder | None, listener: psutil.Process | None) -> HookStatus:
    try:
        text, wrappers = _read_env(runner), Wrappers(_env_path(runner)).folder
        stale = text is not None and _started_before(listener, (runner / ".env").stat().st_mtime)
        # Before there were wrappers, `.env` named the shared scripts themselves.
        is_direct = shared is not None and envfile.has_hooks(text, shared, shared.scripts)
        if not (shared and (is_direct or envfile.has_hooks(text, shared, wrappers))):
            return HookStatus(str(runner), installed=False, needs_restart=stale)
        variables = envfile.variables(text)
        lacks_wrappers = is_direct or not (wrappers / "job-started.sh").exists()
        return HookStatus(
            str(runner),
            installed=True,
            needs_restart=stale,
            own_hooks=tuple(variables[name] for *_, name in envfile.HOOKS if name in variables),
            problem=_obstacle(runner, shared) or (_NO_WRAPPERS if lacks_wrappers else None),
        )
    except (OSError, AdmissionError) as error:
        return HookStatus(str(runner), installed=False, problem=explain(error))


def statuses(runners: Iterable[Path], paths: HookPaths) -> list[HookStatus]:
    shared, running = paths.folder, listeners()
    return [
        HookStatus(str(runner), installed=True)
        if is_managed(runner, paths)
        else status(runner, shared, running.get(runner))
        for runner in map(Path.resolve, runners)
    ]


def count_hooks(found: Sequence[HookStatus]) -> HookCount:
    if not found:
        return HookCount("no adopted or persistent runners", 0, 0, 0)
    installed = sum(each.installed for each in found)
    stale = sum(each.installed and each.needs_restart for each in found)
    summary = f"{installed} of {counted(len(found), 'runner')}"
    summary += f", {stale} awaiting a restart" if stale else ""
    if troubled := sum(each.problem is not None for each in found):
        summary += f", {troubled} to check with `stablehand hooks status`"
    return HookCount(summary, len(found), installed, stale)


def _obstacle(runner: Path, shared: Folder) -> str | None:
    """Say why the runner could not run the hooks, or return None if it can."""
    user = runner.stat().st_uid
    for step in reversed(shared.scripts.parents):
        if step.exists() and not _may_enter(user, step.stat()):
            return f"The runner's user cannot enter {step}: set `admission.dir` to a shared place."
    if not (shared.scripts / "job-started.sh").exists():
        return f"The hooks are missing from {shared.scripts}: run `stablehand hooks install`."
    return None


def _is_runner(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (".runner", "config.sh"))


def _env_path(runner: Path) -> Path:
    """Resolve the path of `.env`.

    Runners may share one file through links, but a link to another user's file is refused, since a
    job could have made it.
    """
    path = runner / ".env"
    if path.is_symlink() and path.lstat().st_uid not in (0, path.stat().st_uid):
        raise AdmissionError(f"{path} is a link to another user's file.")
    return Path(os.path.realpath(path))


def _read_env(runner: Path) -> str | None:
    path = _env_path(runner)
    try:
        text = read_regular(path).decode(errors="surrogateescape")
    except FileNotFoundError:
        return None
    if "\0" in text:
        raise AdmissionError(f"{path} is not UTF-8 text; save it as that first.")
    return text


def _check_owner(runner: Path, text: str | None) -> os.stat_result:
    path = _env_path(runner)
    owner = (runner if text is None else path).stat()
    if owner.st_uid != os.geteuid():
        raise AdmissionError(f"{path} is another user's: run `stablehand hooks` with sudo.")
    return owner


def _write_env(runner: Path, old: str | None, new: str | None) -> bool:
    if new == old:
        return False
    path, owner = _env_path(runner), _check_owner(runner, old)
    if new is None:
        path.unlink()
    else:
        mode = 0o644 if old is None else stat.S_IMODE(owner.st_mode)
        content = new.encode(errors="surrogateescape")
        write_atomically(path, content, mode=mode, group=owner.st_gid, durable=True)
    return True


def _started_before(listener: psutil.Process | None, moment: float) -> bool:
    with contextlib.suppress(*UNREADABLE):
        if sys.platform == "linux":
            # psutil counts from a boot time in whole seconds, which would hide a prompt restart.
            moment -= time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
        return listener is not None and listener.create_time() + _TICK < moment
    return False


def _may_enter(user: int, directory: os.stat_result) -> bool:
    if user in (0, directory.st_uid) or directory.st_mode & stat.S_IXOTH:
        return True
    with contextlib.suppress(KeyError):
        account = pwd.getpwuid(user)
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        return directory.st_gid in groups and bool(directory.st_mode & stat.S_IXGRP)
    return False
