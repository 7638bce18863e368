"""What the hooks are told, as the text of the files that they read. Pure.

In `sizes` and `priorities` a tab separates fields, and a unit separator the items of a list. CPUs
are counted in thousandths and memory in megabytes, since a shell has only whole numbers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from app.model.labels import folded
from app.model.size import JobKind, Profile
from app.settings import Settings
from app.settings.hosts import THIS_MACHINE
from app.store.admission import JobKey

_OVERTAKE_LIMIT = 300  # where there is no host to set it
_DEFAULT_NAME = re.compile(r"([\w-]+)(?: \(.*\))?")  # the job's key, and its matrix values


class Amounts(NamedTuple):
    millicpus: int = 0
    megabytes: int = 0

    @classmethod
    def of(cls, cpus: float, memory_bytes: float) -> Self:
        return cls(round(cpus * 1000), round(memory_bytes / 10**6))


@dataclass(frozen=True, slots=True)
class AdmissionLimits:
    """In the order in which hooks/slots.sh reads them."""

    mode: str
    limit: int  # jobs at once where sizes are unknown; such a job is charged this part of the whole
    max_wait: int
    slot_ttl: int
    is_hard: bool = True  # whether `limit` also holds for jobs that fit by size
    ceiling: int = 0  # of the hosts whose jobs take slots, if they have one
    overtake_limit: int = _OVERTAKE_LIMIT
    top_priority: int = 0

    @classmethod
    def of(cls, settings: Settings, machine: str = THIS_MACHINE, cores: int | None = None) -> Self:
        admission = settings.admission
        hosts = settings.hosts_on(machine)
        ceilings = [h.ceiling for h in hosts if h.runs_job_hooks and not admission.max_concurrent]
        return cls(
            admission.mode,
            admission.max_concurrent or settings.ceiling_on(machine, cores),
            round(admission.max_wait),
            round(admission.slot_ttl),
            is_hard=bool(admission.max_concurrent),
            ceiling=sum(filter(None, ceilings)) if all(ceilings) else 0,
            overtake_limit=round(min((h.overtake_limit for h in hosts), default=_OVERTAKE_LIMIT)),
            top_priority=max([0, *(rule.priority for rule in settings.priorities)]),
        )

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            mode, *numbers = (word.partition("=")[2] for word in text.split())
            limit, max_wait, slot_ttl, *more = map(int, numbers)
        except ValueError:
            return None
        is_hard, *rest = more or [1]
        return cls(mode, limit, max_wait, slot_ttl, bool(is_hard), *rest[:3])

    @property
    def most_jobs(self) -> int | None:
        """None if as many may run as fit by size."""
        return self.limit if self.is_hard else self.ceiling or None

    def text(self) -> str:
        """On two lines, since a hook that was waiting during an upgrade reads only the first."""
        words = [f"{k}={v if isinstance(v, str) else int(v)}" for k, v in asdict(self).items()]
        return f"{' '.join(words[:4])}\n{' '.join(words[4:])}\n"


def settings_files(settings: Settings, limits: AdmissionLimits | None = None) -> dict[str, str]:
    """A line of `priorities` is a priority, then repos, workflows, branches, events and labels."""
    rules = (
        _row(
            r.priority, *map(_list, (r.repos, r.workflows, r.branches, r.events, folded(r.labels)))
        )
        for r in settings.priorities
    )
    return {"priorities": "".join(rules), "limits": (limits or AdmissionLimits.of(settings)).text()}


def sizes_file(
    total: Amounts,
    limit: int,
    profiles: Mapping[JobKind, Profile],
    keys: Iterable[JobKey],
    cpus_are_set: bool,
) -> str:
    """The machine's totals, and then lines of repo id, workflow, job key, size and labels.

    The legs of a matrix share a key, so they get the largest size and the labels common to all.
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
    share = Amounts(total.millicpus // limit, total.megabytes // limit)
    lines = [f"cpus={total.millicpus} memory={total.megabytes}\n"]
    for row, same_key in sorted(kinds.items()):
        sizes = [_size(profiles.get(kind, Profile()), share, cpus_are_set) for kind in same_key]
        largest = map(max, zip(*sizes, strict=True))
        lines.append(_row(*row, *largest, _list(labels.get(row, ()))))
    return "".join(lines)


def _size(profile: Profile, share: Amounts, cpus_are_set: bool) -> Amounts:
    """As the planner has it: without `total_cpus`, no learned size takes over one share of CPUs."""
    learned = Amounts.of(profile.cpus or 0, profile.memory_bytes or 0)
    if profile.cpus is None:  # too few runs yet, though one may have outgrown its share
        return Amounts(share.millicpus, max(share.megabytes, learned.megabytes))
    millicpus = learned.millicpus if cpus_are_set else min(learned.millicpus, share.millicpus)
    return Amounts(max(1, millicpus), learned.megabytes or share.megabytes)


def _list(items: Iterable[str]) -> str:
    return "\x1f".join(sorted(items))


def _row(*values: object) -> str:
    return "\t".join(re.sub(r"[\t\n\0]", " ", str(value)) for value in values) + "\n"
