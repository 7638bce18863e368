"""Reads and writes the samples of what jobs used, and reads those of their hosts."""

import struct
from collections.abc import Mapping, Sequence

from app.model.samples import UsageSample, thinned
from app.store.database import Database
from app.store.rows import Statement, as_json, replacing_rows

# A sample takes ten bytes: its second, its CPUs as a half-precision float, and its memory in KiB.
_SAMPLE = struct.Struct("<IeI")
_MOST_CPUS, _MOST_KIB = 65_504, 2**32 - 1


def saving_samples(by_job: Mapping[int, Sequence[UsageSample]]) -> list[Statement]:
    """Return the statements that replace each job's samples."""
    return replacing_rows("job_samples", [(id, _packed(thinned(s))) for id, s in by_job.items()])


async def samples_of(database: Database, job_ids: Sequence[int]) -> dict[int, list[UsageSample]]:
    rows = await database.read(
        "SELECT job_id, samples FROM job_samples WHERE job_id IN (SELECT value FROM json_each(?))",
        [as_json(job_ids)],
    )
    return {job_id: _unpacked(samples) for job_id, samples in rows}


async def host_loads(
    database: Database, host: str, start: float, end: float
) -> list[tuple[float, float | None, bool]]:
    """Return the time, the load for each CPU, and whether memory was short, for each minute."""
    rows = await database.read(
        "SELECT at, load / nullif(cores, 0), coalesce(pressure, 'normal') != 'normal' "
        "FROM host_samples WHERE host = ? AND at BETWEEN ? AND ?",
        [host, start, end],
    )
    return [(at, load, bool(is_short)) for at, load, is_short in rows]


def _packed(samples: Sequence[UsageSample]) -> bytes:
    return b"".join(
        _SAMPLE.pack(at % 2**32, min(cpus, _MOST_CPUS), min(memory // 1024, _MOST_KIB))
        for at, cpus, memory in samples
    )


def _unpacked(packed: bytes) -> list[UsageSample]:
    fields = _SAMPLE.iter_unpack(packed)
    return [UsageSample(at, round(cpus, 2), kib * 1024) for at, cpus, kib in fields]
