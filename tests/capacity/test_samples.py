"""From a host's readings to the samples that are stored with a job."""

from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.model.instance import Activity
from app.model.samples import MOST_SAMPLES, UsageSample, thinned
from app.model.size import JobSize, SizeSource
from app.planner.snapshot import Snapshot
from tests.capacity.builders import MONDAY
from tests.capacity.test_sizes import Rig

MIB = 2**20


@pytest.fixture
def rig(site):
    return Rig(site)


def read(rig, second, cpu_s, memory, peak=None):
    """The host reports these figures, so many seconds into the job."""
    activity = Activity(cpu_s, memory * MIB, (peak or memory) * MIB, measured_at=second)
    directory = rig.site.demand.repos.directory
    snapshot = Snapshot(MONDAY + second, directory, {}, runners=[rig.runner])
    rig.advisor.usage.observe(replace(snapshot, activity={"one": activity}))


async def samples(rig, job_id=1):
    found = await rig.advisor.usage.samples.of(job_id)
    return [(at - MONDAY, cpus, memory / MIB) for at, cpus, memory in found]


@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 64), st.integers(0, 99)), min_size=1))
def test_thinning_again_and_again_keeps_the_peaks_and_the_end(readings):
    kept, at = [], 0
    for gap, cpus, memory in readings * 5:
        at += gap
        kept = thinned([*kept, UsageSample(at, cpus, memory)])
        assert len(kept) <= MOST_SAMPLES
    assert max(sample.cpus for sample in kept) == max(cpus for _, cpus, _ in readings)
    assert max(sample.memory_bytes for sample in kept) == max(memory for *_, memory in readings)
    assert kept[-1].at == at


def test_a_long_jobs_samples_are_spread_over_all_of_it():
    kept = []
    for at in range(0, 20_000, 2):
        kept = thinned([*kept, UsageSample(at, 1, 1)])
    gaps = {later.at - earlier.at for earlier, later in pairwise(kept[:-1])}
    assert (len(kept), gaps) == (79, {256})


async def test_a_sample_has_the_rate_and_any_peak_since_the_last_reading(rig):
    await rig.start(None)
    for reading in [(0, 0, 10), (2, 3, 20), (2, 3, 20), (4, 4, 30, 90), (6, 4, 30, 90)]:
        read(rig, *reading)
    assert await samples(rig) == [(2, 1.5, 20), (4, 0.5, 90), (6, 0, 30)]


async def test_samples_wait_for_the_jobs_id_and_stay_with_their_job(rig):
    rig.plan(last_job_at=0.5)
    read(rig, 0, 0, 10)
    read(rig, 2, 2, 10)
    await rig.github_says(1)
    rig.plan(job_id=1)
    rig.plan(last_job_at=2, job_id=2)
    read(rig, 10, 0, 5)
    read(rig, 12, 8, 5)
    assert (await samples(rig, 1), await samples(rig, 2)) == ([(2, 1, 10)], [(12, 4, 5)])


async def test_samples_and_size_survive_a_restart_and_go_with_their_job(rig):
    await rig.start(None)
    rig.advisor.usage.note_sizes({1: JobSize(2, 50 * MIB, SizeSource.SHARE)})
    for reading in [(0, 0, 10), (10, 10, 10), (20, 30, 40)]:
        read(rig, *reading)
    await rig.restart()
    for reading in [(30, 0, 20), (40, 5, 20)]:  # The host counts from zero again.
        read(rig, *reading)
    rig.advisor.usage.note_sizes({1: JobSize(4, 99 * MIB, SizeSource.LEARNED)})
    await rig.finish()
    await rig.restart()
    assert await samples(rig) == [(10, 1, 10), (20, 2, 40), (40, 0.5, 20)]
    usage = await rig.advisor.usage.of(1)
    assert (usage.size_cpus, usage.size_memory_bytes) == (2, 50 * MIB)
    await rig.site.demand.work.prune(MONDAY + 10**6, 10)
    assert await samples(rig) == []


async def test_a_running_jobs_samples_are_not_written_at_every_save(rig):
    await rig.start(None)
    written = set()
    for second in range(0, 60, 2):
        read(rig, second, second, 10)
        await rig.advisor.sizes.save()
        written |= {
            row[0] for row in await rig.site.database.read("SELECT samples FROM job_samples")
        }
    assert len(written) == 4
