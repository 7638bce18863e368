"""Finds hand-registered runners, without changing their folders or trusting what is in them."""

import asyncio
import glob
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from app.backends.machine import runner_processes
from app.backends.machine.usage import JobMeter
from app.backends.process.sampler import Measured
from app.files import read_regular
from app.model.instance import Adopted, Adoptions
from app.scaler.hosts.backend import BackendError

_FILES = (".runner_migrated", ".runner")  # The runner tries these files in this order.


class AdoptedRunners:
    def __init__(self) -> None:
        # A runner's folder is the key of each collection here.
        self._usage: dict[str, JobMeter] = {}
        self._listeners: dict[str, int] = {}
        self._busy: set[str] = set()

    async def look(self, patterns: Iterable[Path], ours: Path) -> Adoptions:
        found, problems = await asyncio.to_thread(read_folders, patterns)
        found = [one for one in found if not Path(one.folder).is_relative_to(ours)]
        processes = await asyncio.to_thread(runner_processes) if found else []
        self._usage = {one.folder: self._usage.get(one.folder) or JobMeter() for one in found}
        self._listeners = {str(p.folder): p.pid for p in reversed(processes) if not p.is_worker}
        self._busy = {str(p.folder) for p in processes if p.is_worker}
        runners = (
            replace(
                one,
                listening=one.folder in self._listeners,
                working=one.folder in self._busy,
                activity=self._usage[one.folder].activity,
            )
            for one in found
        )
        return Adoptions(tuple(runners), tuple(problems))

    def working(self) -> Iterator[Measured]:
        for folder, usage in self._usage.items():
            if folder in self._listeners and (folder in self._busy or usage.worker):
                yield Measured(self._listeners[folder], None, usage)


def read_folders(patterns: Iterable[Path]) -> tuple[list[Adopted], list[str]]:
    """Return the runners found, and a message for each folder or pattern that has no runner."""
    folders: dict[Path, None] = {}
    problems = []
    for pattern in patterns:
        matches = _matches(pattern)
        folders |= dict.fromkeys(matches)
        if not matches:
            problems.append(f"{pattern}: no registered runner is there")
    runners = []
    for folder in folders:
        try:
            runners.append(_read(folder))
        except ValueError as error:
            problems.append(f"{folder}: {error}")
    return runners, problems


def kill_runner_in(folder: Path) -> None:
    """Kill the listener and the worker of the runner in `folder`, and the processes of its job."""
    try:
        for found in runner_processes():
            with suppress(psutil.NoSuchProcess):
                if found.folder == folder:
                    _kill_tree(psutil.Process(found.pid))
    except psutil.AccessDenied:
        raise BackendError(
            f"another user owns the runner; run `./svc.sh stop` in {folder}"
        ) from None


def _kill_tree(root: psutil.Process) -> None:
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _matches(pattern: Path) -> list[Path]:
    """Return the matching runner folders. Other matches, such as downloads, are skipped."""
    found = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(str(pattern)))  # noqa: PTH207
    folders = (Path(os.path.realpath(path)) for path in found)
    return [folder for folder in folders if _may_be_registered(folder)]


def _may_be_registered(folder: Path) -> bool:
    closed = os.access(f"{folder}/", os.F_OK) and not os.access(folder, os.X_OK)
    return closed or any(os.path.lexists(folder / name) for name in _FILES)


def _read(folder: Path) -> Adopted:
    problem = ""
    for name in _FILES:
        try:
            return _parse(folder / name)
        except FileNotFoundError:
            problem = problem or f"{name} is missing"
        except OSError as error:
            problem = f"cannot read {name}: {error.strerror}"
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            problem = f"{name} does not give the runner's agentId, agentName and gitHubUrl"
    raise ValueError(problem)


def _parse(path: Path) -> Adopted:
    content = read_regular(path, follow_link=True)
    fields = {key.lower(): value for key, value in json.loads(content).items()}
    name, url = fields["agentname"].strip(), fields["githuburl"].strip().rstrip("/")
    number = int(str(fields["agentid"]))
    if not (name and url and (name + url).isprintable() and 0 < number < 2**63):
        raise ValueError(name)
    return Adopted(str(path.parent), name, number, url, path.stat().st_mtime)
