"""What the hooks are told, as the text of the files that they read.

In `sizes` and `priorities` a tab separates fields, and a unit separator the items of a list. CPUs
are counted in thousandths and memory in megabytes, since a shell has only whole numbers.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import NamedTuple, Self

from app.model.labels import folded
from app.model.size import UNKNOWN, JobKind, JobSize, Profile, SizeSource
from app.planner.hook_queue import AdmissionLimits, MachineSize, hook_capacity
from app.planner.ledger import Capacity, Request, Resource
from app.settings import Settings
from app.store.admission import JobKey

# GitHub names a job by its key and its matrix values, unless the workflow gives it a name.
_DEFAULT_NAME = re.compile(r"([\w-]+)(?: \(.*\))?")


class HookSize(NamedTuple):
    """A job's size as the hooks write it. A figure of 0 stands for an equal share."""

    millicpus: int = 0
    megabytes: int = 0

    @classmethod
    def largest(cls, sizes: list[JobSize], capacity: Capacity) -> Self:
        by_cpus = max(sizes, key=capacity.cpus_charged)
        by_memory = max(sizes, key=lambda size: size.memory_bytes)
        cpus = capacity.cpus_charged(by_cpus)
        is_a_share = by_cpus.source is SizeSource.SHARE or cpus < by_cpus.cpus
        memory = 0 if by_memory.source is SizeSource.SHARE else by_memory.memory_bytes
        return cls(0 if is_a_share else max(1, round(cpus * 1000)), math.ceil(memory / 10**6))

    def request(self, capacity: Capacity) -> Request:
        cpus, memory, _ = capacity.share
        source = SizeSource.POOL if any(self) else SizeSource.SHARE
        size = JobSize(self.millicpus / 1000 or cpus, self.megabytes * 10**6 or memory, source)
        request = capacity.request(size)
        given = {Resource.CPUS: self.millicpus, Resource.MEMORY: self.megabytes}
        shares = (limit for limit in request.amounts if given.get(limit.resource) == 0)
        return request._replace(shares=request.shares.union(shares))


def limits_text(limits: AdmissionLimits) -> str:
    """Format the file `limits`. A hook from before an upgrade reads only the first line."""
    words = [f"{k}={v if isinstance(v, str) else int(v)}" for k, v in asdict(limits).items()]
    return f"{' '.join(words[:4])}\n{' '.join(words[4:])}\n"


def parse_limits(text: str) -> AdmissionLimits:
    """Raise a `ValueError` if the text is not one that the hooks could read."""
    mode, *numbers = (word.partition("=")[2] for word in text.split())
    limit, max_wait, slot_ttl, *more = map(int, numbers)
    is_hard, *rest = more or [1]
    return AdmissionLimits(mode, limit, max_wait, slot_ttl, bool(is_hard), *rest[:3])


def settings_files(settings: Settings, limits: AdmissionLimits | None = None) -> dict[str, str]:
    """Return the texts of the files `priorities` and `limits`.

    A line of `priorities` has a priority, then repos, workflows, branches, events and labels.
    """
    rules = (
        _row(
            r.priority, *map(_list, (r.repos, r.workflows, r.branches, r.events, folded(r.labels)))
        )
        for r in settings.priorities
    )
    limits = limits or AdmissionLimits.of(settings)
    return {"priorities": "".join(rules), "limits": limits_text(limits)}


def sizes_file(
    machine: MachineSize,
    limits: AdmissionLimits,
    profiles: Mapping[JobKind, Profile],
    keys: Iterable[JobKey],
) -> str:
    """Return the text of the file `sizes`.

    The first two lines describe the machine. Each further line has a repo id, a workflow, a job
    key, a size and labels. The jobs of a matrix share a key, so they get the largest size and the
    labels that are common to all.
    """
    kinds: dict[tuple[int, str, str], set[JobKind]] = defaultdict(set)
    labels: dict[tuple[int, str, str], frozenset[str]] = {}
    for kind, key, asked in keys:
        row = (kind.repo_id, kind.workflow or "", key)
        kinds[row].add(kind)
        labels[row] = labels.get(row, folded(asked)) & folded(asked)
    seen = {kind for same_key in kinds.values() for kind in same_key}
    for kind in profiles.keys() - seen:
        if name := _DEFAULT_NAME.fullmatch(kind.name):
            kinds[kind.repo_id, kind.workflow or "", name[1]].add(kind)
    capacity = hook_capacity(limits, machine)
    lines = [f"cpus={machine.millicpus} memory={machine.megabytes}\n"]
    for row, same_key in sorted(kinds.items()):
        sizes = [
            capacity.size_of(profiles.get(kind, UNKNOWN)) for kind in sorted(same_key, key=str)
        ]
        lines.append(_row(*row, *HookSize.largest(sizes, capacity), _list(labels.get(row, ()))))
    return "".join(lines)


def _list(items: Iterable[str]) -> str:
    return "\x1f".join(sorted(items))


def _row(*values: object) -> str:
    return "\t".join(re.sub(r"[\t\n\0]", " ", str(value)) for value in values) + "\n"
