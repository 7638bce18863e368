"""A trend is claimed when the runs have changed, and not when they are merely noisy."""

import random

import pytest

from app.capacity.demo.invented import invented_jobs
from app.capacity.kinds import KindHistory, Measure, summarize
from app.capacity.step_times import step_summaries
from app.capacity.trends import latest_shift
from app.model.job import JobStep
from app.store.history import PastJob
from tests.capacity.builders import MONDAY

MB = 10**6
NOISE = {
    "even": lambda rng: rng.randint(150, 600),
    "long tail": lambda rng: 200 * rng.lognormvariate(0, 0.6),
    "cache hit or miss": lambda rng: rng.choice([100, 100, 300]) * rng.uniform(0.97, 1.03),
}


def run(day=0, duration=100, memory=300 * MB, conclusion="success", wait=5, name="test"):
    at = MONDAY + 86400 * day
    return PastJob(1, (), at, wait, duration, 1, name, "CI", conclusion, "ci", "a", 50, memory, 1)


def summary_of(runs):
    history = KindHistory()
    for each in runs:
        history.add(each)
    return summarize({"kind": history})[0]


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("runs", [8, 30, 300])
def test_noise_alone_is_hardly_ever_called_a_trend(noise, runs):
    rng = random.Random(runs)
    series = ([NOISE[noise](rng) for _ in range(runs)] for _ in range(200))
    assert sum(bool(latest_shift(each, 10)) for each in series) <= 3


def test_random_failures_are_hardly_ever_called_a_trend():
    rng = random.Random(0)
    series = ([rng.random() < 0.2 for _ in range(100)] for _ in range(200))
    assert sum(bool(latest_shift(each, 0.1, is_rate=True)) for each in series) <= 3


@pytest.mark.parametrize(
    ("values", "shift"),
    [
        ([100, 104, 98, 101, 99, 300, 310, 290], (5, 100, 300)),
        ([100] * 900 + [150] * 100, (900, 100, 150)),
        ([300] * 20 + [100] * 20, (20, 300, 100)),
        ([100] * 30 + [300] * 30 + [100] * 6, (60, 300, 100)),
        ([100] * 30 + [300] * 2, None),
        ([100] * 30 + [300] + [100] * 30, None),
        ([100] * 30 + [115] * 30, None),
        ([2] * 30 + [6] * 30, None),
        ([], None),
    ],
)
def test_the_latest_change_that_matters_is_found(values, shift):
    assert latest_shift(values, least_difference=10) == shift


def test_a_job_that_tripled_its_memory_is_not_steady():
    runs = [run(day, memory=(900 if day >= 20 else 300) * MB + day * MB) for day in range(23)]
    summary = summary_of(runs)
    assert [trend.measure for trend in summary.trends] == [Measure.MEMORY]
    assert summary.trends[0].since == runs[20].queued_at
    assert summary.trends[0].text.startswith("Memory rose from 309.5MB to 921MB on ")
    assert summary.duration_trend == 0


def test_runs_that_fail_early_are_failures_and_not_a_faster_job():
    broken = [run(day, duration=3, memory=MB, conclusion="failure") for day in range(20, 26)]
    summary = summary_of([*map(run, range(20)), *broken, run(27, conclusion="cancelled")])
    assert [trend[:3] for trend in summary.trends] == [(Measure.FAILURES, 0, 1)]
    assert (summary.runs, summary.failures, summary.duration_s) == (27, 6, 100)


def test_a_slower_job_is_given_its_new_duration():
    summary = summary_of([run(day, duration=150 if day >= 20 else 100) for day in range(24)])
    assert (summary.duration_s, summary.duration_trend) == (150, 0.5)


def test_a_few_runs_are_called_neither_steady_nor_changed():
    summary = summary_of(map(run, range(7)))
    assert (summary.trends, summary.duration_trend) == (None, None)


def test_a_hold_is_not_counted_as_the_time_of_a_step():
    at = int(MONDAY)
    steps = [
        JobStep("Set up runner", at + 5, at + 610, "success"),
        JobStep("Build", at + 610, at + 700, "failure"),
        JobStep("Upload", at + 700, at + 700, "skipped"),
        JobStep("Never began", None, None, None),
    ]
    found = step_summaries([(run(wait=600), steps)])
    assert [(s.name, s.duration_s, s.share, s.failures) for s in found] == [
        ("Build", 90, 0.9, 1),
        ("Set up runner", 10, 0.1, 0),
    ]


@pytest.mark.parametrize("hours", range(0, 168, 31))
def test_the_demo_has_the_two_trends_that_it_invents_and_no_other(hours):
    now, kinds = MONDAY + 3600 * hours, {}
    for repo, job in invented_jobs(4, now):
        if job.queued_at > now - 30 * 86400:
            duration, end = (
                job.completed_at - job.started_at,
                "failure" if job.failed else "success",
            )
            past = run(0, duration, job.memory, end)._replace(cpu_s=job.cpus * duration)
            kinds.setdefault((repo, job.name), KindHistory()).add(past)
    found = {
        each.kind: [t.measure for t in each.trends] for each in summarize(kinds) if each.trends
    }
    assert found == {(0, "test"): [Measure.MEMORY], (1, "test"): [Measure.DURATION]}
