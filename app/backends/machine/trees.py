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
# Mapped files beyond this size are taken for cached data, and not for memory in use.
_PROGRAM_BYTES = 64 * 10**6


class ProcessSample(NamedTuple):
    pid: int
    parent: int
    name: str
    started: float  # This time can be compared only with other samples.
    own_cpu_s: float
    children_cpu_s: float  # This covers the descendants that have been waited for.
    private_bytes: int
    shared_bytes: int = 0  # This covers programs, libraries and other mappings.
    # If the process is a fork, it has touched at most this much, and shares its other pages.
    touched_bytes: int | None = None
    threads: int = 1
    group: int = 0  # The group and the session are 0 if they are not known.
    session: int = 0


class Kinship(NamedTuple):
    """These facts identify a runner's process after its parent has gone."""

    uid: int
    owns_user: bool  # No other runner has that user.
    mark: int  # A runner's descendants inherit the mark, but any process can forge it.


class ProcessTrees:
    """Sorts processes into their listeners' trees. An orphan stays in the tree that it was in.

    A process that belongs to no tree is read only once.
    """

    def __init__(self) -> None:
        self._roots: Mapping[int, Kinship | None] = {}
        self._root_of: dict[int, int] = {}
        self._outsiders: dict[int, float] = {}  # This maps each pid to its start time.

    def sample(self, roots: Mapping[int, Kinship | None]) -> dict[int, list[ProcessSample]]:
        """Return each listener's tree.

        `roots` maps its pid to its kinship, or None if it is adopted.
        """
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
    """Tell whether a process has memory. A killed process loses it well before it is gone."""
    return any(process.private_bytes for process in _samples([pid]))


def _root_of_orphan(pid: int, roots: Mapping[int, Kinship | None]) -> int | None:
    """Find an orphan's listener.

    Marks count only within one user, so no job can frame another's.
    """
    with contextlib.suppress(OSError, *UNREADABLE):
        uid = owner_of(pid)
        of_user = {root: kin for root, kin in roots.items() if kin and kin.uid == uid}
        mark = _mark(pid) if of_user else 0
        return next((r for r, kin in of_user.items() if kin.owns_user or kin.mark == mark), None)
    return None


def parse_ps(listing: str) -> Iterator[ProcessSample]:
    """Parse the output of `ps` on macOS, which omits the CPU time of children that have ended."""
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
            with contextlib.suppress(OSError, ValueError, IndexError):  # The process has ended.
                yield _from_proc(pid)
    elif pids:  # Unlike psutil, ps can read other users' processes.
        columns = "pid=,ppid=,time=,rss=,lstart=,ucomm="
        command = ["/bin/ps", "-o", columns, "-p", ",".join(map(str, pids))]
        listing = subprocess.run(command, capture_output=True, env={"TZ": "UTC"}).stdout
        with contextlib.suppress(ValueError):
            yield from parse_ps(os.fsdecode(listing))


def _from_proc(pid: int) -> ProcessSample:
    """Read `stat` and `statm`. `smaps` is readable only by the owner, and walks every page."""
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
