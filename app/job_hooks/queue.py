"""Reads the names of the files in `slots/`, to tell which held job is next and why each waits."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from app.job_hooks.outside import OutsideUse
from app.job_hooks.policy import HookSize
from app.model.reason import Reason, because
from app.planner.hook_queue import (
    AdmissionLimits,
    HookVerdict,
    MachineSize,
    Waiter,
    hook_capacity,
    serve,
)
from app.planner.ledger import Resource, Shortfall

_NUMBER, _PID = "[0-9]{1,15}", r"(?P<pid>[1-9][0-9]{0,8})\.[A-Za-z0-9:-]+"
_SIZE = rf"(?P<cpus>{_NUMBER})\.(?P<memory>{_NUMBER})"
_TICKET = re.compile(
    rf"line\.(?P<place>{_NUMBER})\.{_PID}"
    rf"(\.(?P<since>{_NUMBER})\.{_SIZE}\.(?P<priority>-?{_NUMBER}))?"
)
_SLOT = re.compile(rf"(slot|expired)\.(?P<since>{_NUMBER})\.{_PID}\.[a-z]+\.[0-9]+(\.{_SIZE})?")


@dataclass(frozen=True, slots=True)
class SlotFile:
    name: str
    pid: int
    since: int  # This is 0 if the file's name has no time.
    size: HookSize
    place: int
    priority: int

    @classmethod
    def parse(cls, name: str) -> Self | None:
        if not (match := _TICKET.fullmatch(name) or _SLOT.fullmatch(name)):
            return None
        of = {"place": 0, "priority": 0} | {k: int(v or 0) for k, v in match.groupdict().items()}
        size = HookSize(of["cpus"], of["memory"])
        return cls(name, of["pid"], of["since"], size, of["place"], of["priority"])

    @property
    def is_waiting(self) -> bool:
        return self.name.startswith("line.")

    @property
    def is_expired(self) -> bool:
        return self.name.startswith("expired.")

    @property
    def logged_as(self) -> str:
        return self.name.replace("expired.", "slot.", 1)


def verdicts(
    files: Sequence[SlotFile],
    limits: AdmissionLimits,
    size: MachineSize | None,
    outside: OutsideUse,
    now: float,
) -> Iterator[HookVerdict]:
    """Judge each held job as its own hook does, with the next in line first."""
    capacity = hook_capacity(limits, size)
    running = (f.size.request(capacity) for f in files if not (f.is_waiting or f.is_expired))
    held = {f.name: f for f in sorted(files, key=lambda f: (f.place, f.pid)) if f.is_waiting}
    line = (
        Waiter(name, file.size.request(capacity), file.priority, now - (file.since or now))
        for name, file in held.items()
    )
    return serve(line, outside.ledger(capacity).plus(*running), limits)


def reasons(files: Sequence[SlotFile], judged: Iterable[HookVerdict]) -> dict[SlotFile, Reason]:
    by_name = {file.name: file for file in files}
    return {by_name[each.key]: _reason(each, ahead) for ahead, each in enumerate(judged)}


def _reason(verdict: HookVerdict, ahead: int) -> Reason:
    if verdict.shortfalls:
        return because("held", parts=tuple(map(_shortage, verdict.shortfalls)))
    return because("held-in-line", ahead=ahead) if ahead else because("held-no-longer")


def _shortage(short: Shortfall) -> Reason:
    if short.limit.resource.counts_jobs:
        return because("held-for-jobs", limit=short.limit.total, running=round(short.used))
    is_memory = short.limit.resource is Resource.MEMORY
    return because(
        "held-for-memory" if is_memory else "held-for-cpus", needs=short.needs, free=short.free
    )
