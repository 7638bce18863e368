import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.capacity.series import DAY, HOUR, hour_of, hourly_peaks
from app.capacity.sizing.ceiling import LoadSample, load_levels, suggest
from app.capacity.sizing.runners import before_and_after, size
from tests.capacity.builders import MONDAY, series_of

NOW = MONDAY + 20 * DAY
STEP = 1200


def singles(count, wait=0, start=MONDAY):
    return [(start + n * HOUR, 600, wait) for n in range(count)]


@given(
    st.lists(st.tuples(st.integers(0, 80), st.integers(1, 12), st.integers(0, 200)), min_size=20),
    st.none() | st.integers(1, 6),
)
def test_sizing_agrees_with_a_brute_force_count(steps, cap):
    jobs = [(MONDAY + at * STEP, length * STEP, wait) for at, length, wait in steps]
    running = [sum(at <= tick < at + length for at, length, _ in steps) for tick in range(100)]
    busy = sorted(filter(None, running))
    usual = busy[math.ceil(len(busy) * 9 / 10) - 1]
    waits = sorted(wait for *_, wait in steps)
    enough = len({hour_of(at) for at, *_ in jobs}) >= 10
    peaks = {}
    for at, *_ in steps:
        hour = hour_of(MONDAY + at * STEP)
        peaks[hour] = max(peaks.get(hour, 0), running[at])

    sizing = size(series_of(jobs), NOW, cap)

    assert sizing.want == (min(usual, cap or usual) if enough else None)
    assert sizing.peak == busy[-1]
    assert sizing.wait_p90_s == waits[math.ceil(len(waits) * 9 / 10) - 1]
    assert sizing.waited_share == sum(wait > 60 for wait in waits) / len(waits)
    assert hourly_peaks(series_of(jobs).spans()) == peaks


def test_one_large_matrix_is_not_the_steady_state():
    sizing = size(series_of(singles(40) + [(MONDAY + 10 * DAY, 600, 0)] * 33), NOW, None)
    assert (sizing.want, sizing.peak) == (1, 33)


def test_a_matrix_alone_is_not_enough_data():
    assert size(series_of([(MONDAY, 600, 0)] * 33), NOW, None).want is None


def test_jobs_that_took_turns_on_one_runner_count_as_simultaneous():
    turns = [job for turn in range(3) for job in singles(12, wait=600 * turn)]
    sizing = size(series_of(turns), NOW, None)
    assert (sizing.want, sizing.wait_p90_s) == (3, 1200)


def test_jobs_older_than_thirty_days_size_nothing():
    assert size(series_of(singles(30)), MONDAY + 32 * DAY, None) is None


def test_waits_are_split_at_the_second_runner_beside_their_volume():
    split = MONDAY + 5 * DAY
    lines = [series_of(singles(30, wait=900)), series_of(singles(25, wait=5, start=split))]
    before, after = before_and_after(lines, split, NOW)
    assert (before.jobs, before.days, before.wait_p90_s) == (30, 5, 900)
    assert (after.jobs, after.days, after.wait_p90_s) == (25, 15, 5)


def test_a_side_with_few_jobs_gives_its_count_and_no_figure():
    _, after = before_and_after([series_of(singles(30))], MONDAY + 25 * HOUR, NOW)
    assert (after.jobs, after.wait_p90_s) == (5, None)


def levels_of(loads, samples=10, pressured_from=99):
    return load_levels(
        LoadSample(jobs, load, 8, jobs >= pressured_from)
        for jobs, load in enumerate(loads)
        for _ in range(samples)
    )


def test_a_level_is_the_median_of_its_samples():
    (level,) = load_levels(LoadSample(2, load, 4, False) for load in (1, 2, 90))
    assert (level.jobs, level.samples, level.load, level.load_per_core) == (2, 3, 2, 0.5)


@pytest.mark.parametrize(
    ("levels", "ceiling", "suggested", "reason"),
    [
        (levels_of([0, 2, 4], samples=9), 2, None, "10 samples"),
        (levels_of([0]), 2, None, "10 samples"),
        (levels_of([0, 2, 4]), 2, 3, "one more job should fit"),
        (levels_of([0, 2, 4]), 5, 5, "seldom run more"),
        (levels_of([0, 4, 8]), 2, 2, "no clear room"),
        (levels_of([0, 1, 2, 4, 7, 12]), 2, 4, "cores are still free"),
        (levels_of([0, 8, 20, 40, 70]), 4, 2, "5.00 per core"),
        (levels_of([0, 40]), 4, 1, "5.00 per core"),
        (levels_of([0, 1, 2, 3], pressured_from=3), 3, 2, "memory"),
        (levels_of([0, 1, 2, 3], pressured_from=3), 2, 2, "no clear room"),
    ],
)
def test_the_suggested_ceiling_follows_the_measured_load(levels, ceiling, suggested, reason):
    suggestion = suggest(levels, ceiling, max_load_per_core=4)
    assert suggestion.ceiling == suggested
    assert reason in suggestion.reason
