"""The files in `slots/`, read as hooks/queue.sh reads them: who is next, and why each waits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from app.job_hooks.outside import OutsideUse
from app.job_hooks.policy import AdmissionLimits, Amounts
from app.model.reason import Reason, because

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
    since: int  # 0 if it does not say
    size: Amounts  # a figure of 0 is an equal share
    place: int
    priority: int

    @classmethod
    def parse(cls, name: str) -> Self | None:
        if not (match := _TICKET.fullmatch(name) or _SLOT.fullmatch(name)):
            return None
        of = {"place": 0, "priority": 0} | {k: int(v or 0) for k, v in match.groupdict().items()}
        size = Amounts(of["cpus"], of["memory"])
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


def waiting(
    files: Sequence[SlotFile],
    limits: AdmissionLimits,
    total: Amounts | None,
    outside: OutsideUse,
    now: float,
) -> dict[SlotFile, Reason]:
    """The next in line first."""

    def turn(file: SlotFile) -> tuple[float, int, int]:
        raised = file.priority + (now - (file.since or now)) // 60
        return -min(raised, limits.top_priority), file.place, file.pid

    running = [file.size for file in files if not (file.is_waiting or file.is_expired)]
    line = sorted((file for file in files if file.is_waiting), key=turn)
    return {
        file: _shortage(file.size, running, limits, total, outside)
        or (because("held-in-line", ahead=ahead) if ahead else because("held-no-longer"))
        for ahead, file in enumerate(line)
    }


def _shortage(
    size: Amounts,
    running: list[Amounts],
    limits: AdmissionLimits,
    total: Amounts | None,
    outside: OutsideUse,
) -> Reason | None:
    if 0 < limits.ceiling <= len(running):
        return because("held-for-jobs", limit=limits.ceiling, running=len(running))
    jobs = len(running) + outside.jobs
    if jobs >= limits.limit and (limits.is_hard or total is None):
        return because("held-for-jobs", limit=limits.limit, running=jobs)
    if total is None:
        return None
    cpu_share, memory_share = (whole // limits.limit for whole in total)
    needs = size.megabytes or memory_share
    used = outside.megabytes + sum(each.megabytes or memory_share for each in running)
    if used and used + needs > total.megabytes:
        free = max(0, total.megabytes - used)
        return because("held-for-memory", needs=needs * 10**6, free=free * 10**6)
    needs, *others = (each.millicpus or cpu_share for each in (size, *running))
    is_light = needs < cpu_share / 2
    used = sum(cpus for cpus in others if (cpus < cpu_share / 2) == is_light)
    used += 0 if is_light else outside.millicpus
    if used and used + needs > total.millicpus:
        free = max(0, total.millicpus - used)
        return because("held-for-cpus", needs=needs / 1000, free=free / 1000)
    return None
