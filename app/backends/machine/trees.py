"""Samples the processes that descend from listeners, whoever owns them."""

import calendar
import contextlib
import math
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import psutil

from app.backends.machine.memory import counters
from app.backends.machine.processes import UNREADABLE, all_pids, owner_of

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40
_PROGRAM_BYTES = 64 * 10**6  # Mapped files beyond this are data, which is cache and not use.


class ProcessSample(NamedTuple):
    pid: int
    parent: int
    name: str
    started: float  # comparable only with other samples
    own_cpu_s: float
    children_cpu_s: float  # of the children that it has waited for, and theirs
    private_bytes: int
    shared_bytes: int = 0  # programs, libraries and other mappings
    touched_bytes: int | None = None  # at most, if it is a fork that shares the rest of its pages
    threads: int = 1
    group: int = 0  # 0 where it is not known, like the next
    session: int = 0


class Kinship(NamedTuple):
    """How a runner's process is recognized once its parent has gone."""

    uid: int
    owns_user: bool  # No other runner has that user.
    mark: int  # Its descendants inherit this, but any process can forge it.


class ProcessTrees:
    """Reads a process that is in no tree only once, and keeps an orphan in the tree it was in."""

    def __init__(self) -> None:
        self._roots: Mapping[int, Kinship | None] = {}
        self._root_of: dict[int, int] = {}
        self._outsiders: dict[int, float] = {}  # when each began

    def sample(self, roots: Mapping[int, Kinship | None]) -> dict[int, list[ProcessSample]]:
        """`roots` has each listener's pid. Its kinship is None unless we started it."""
        # Only a process that began after a new listener can turn out to be in its tree.
        new = _samples(list(roots.keys() - self._roots.keys()))
        earliest = min((root.started for root in new), default=math.inf)
        pids = set(all_pids() if roots else ())
        self._roots = roots
        self._outsiders = {
            p: at for p, at in self._outsiders.items() if p in pids and at < earliest
        }
        self._root_of = {p: r for p, r in self._root_of.items() if p in pids and r in roots}
        self._root_of |= {root: root for root in roots}
        trees: dict[int, list[ProcessSample]] = {root: [] for root in roots}
        found = list(_samples(sorted(pids - self._outsiders.keys())))
        supervisors = {process.parent for process in found if process.pid in roots}
        for process in sorted(found, key=lambda each: each.started):
            root = self._root_of.get(process.pid) or self._root_of.get(process.parent)
            if not root and process.pid not in supervisors:
                root = _root_of_orphan(process.pid, roots)
            if root:
                self._root_of[process.pid] = root
                trees[root].append(process)
            else:
                self._outsiders[process.pid] = process.started
        return trees


def has_memory(pid: int) -> bool:
    """A process that has been killed loses its memory well before it is gone."""
    return any(process.private_bytes for process in _samples([pid]))


def _root_of_orphan(pid: int, roots: Mapping[int, Kinship | None]) -> int | None:
    """A mark counts only within one user, so that no job can charge its memory to another's."""
    with contextlib.suppress(OSError, *UNREADABLE):
        uid = owner_of(pid)
        of_user = {root: kin for root, kin in roots.items() if kin and kin.uid == uid}
        mark = _mark(pid) if of_user else 0
        return next((r for r, kin in of_user.items() if kin.owns_user or kin.mark == mark), None)
    return None


def parse_ps(listing: str) -> Iterator[ProcessSample]:
    """macOS does not tell what a process's ended children used."""
    for line in listing.splitlines():
        pid, parent, cpu, kilobytes, *started, name = line.split(None, 9)
        minutes, _, seconds = cpu.partition(":")
        yield ProcessSample(
            int(pid),
            int(parent),
            name.strip(),
            started=calendar.timegm(time.strptime(" ".join(started))),
            own_cpu_s=60 * int(minutes) + float(seconds),
            children_cpu_s=0,
            private_bytes=int(kilobytes) * 1024,
        )


def _samples(pids: list[int]) -> Iterator[ProcessSample]:
    if psutil.LINUX:
        for pid in pids:
            with contextlib.suppress(OSError, ValueError, IndexError):  # it has ended
                yield _from_proc(pid)
    elif pids:  # unlike psutil, ps may look at other users' processes
        columns = "pid=,ppid=,time=,rss=,lstart=,ucomm="
        command = ["/bin/ps", "-o", columns, "-p", ",".join(map(str, pids))]
        listing = subprocess.run(command, capture_output=True, env={"TZ": "UTC"}).stdout
        with contextlib.suppress(ValueError):
            yield from parse_ps(os.fsdecode(listing))


def _from_proc(pid: int) -> ProcessSample:
    """Not `smaps`, which only the owner may read, and which walks every page."""
    head, _, rest = _read(f"/proc/{pid}/stat").rpartition(b") ")
    stat = rest.split(None, 20)
    _, resident, shared, _ = _read(f"/proc/{pid}/statm").split(None, 3)
    return ProcessSample(
        pid,
        parent=int(stat[1]),
        name=os.fsdecode(head.partition(b"(")[2]),
        started=int(stat[19]),
        own_cpu_s=(int(stat[11]) + int(stat[12])) / _TICKS,
        children_cpu_s=(int(stat[13]) + int(stat[14])) / _TICKS,
        private_bytes=(int(resident) - int(shared)) * _PAGE,
        shared_bytes=_without_cache(pid, int(shared) * _PAGE),
        touched_bytes=int(stat[7]) * _PAGE if int(stat[6]) & _FORKED_WITHOUT_EXEC else None,
        threads=int(stat[17]),
        group=int(stat[2]),
        session=int(stat[3]),
    )


def _without_cache(pid: int, shared_bytes: int) -> int:
    if shared_bytes <= _PROGRAM_BYTES:
        return shared_bytes
    shared_memory = 1024 * counters(f"/proc/{pid}/status").get("RssShmem", 0)
    return min(shared_bytes, shared_memory + _PROGRAM_BYTES)


def _mark(pid: int) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(rb"Max file locks +(\d+)", _read(f"/proc/{pid}/limits")):
            return int(found[1])
    return 0


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
