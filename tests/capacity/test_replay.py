import heapq
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.capacity.series import DAY, HOUR, TraceJob, percentile
from app.capacity.whatif.sources import Trace
from app.model.directory import Target
from app.model.runner import Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.planner import Planner
from app.planner.replay import engine
from app.planner.replay.backlog import Backlog
from tests.capacity.builders import MONDAY, outcome_of, settings_with, total, weekly_scores
from tests.support.needs import corpus

LABELS = ("self-hosted",)
PERSISTENT = {"lifecycle": "persistent"}


def jobs(count, duration=100, at=0, repo="acme/app", labels=LABELS):
    return [TraceJob(repo, labels, MONDAY + at, duration)] * count


def adopted(repo):
    target = Target("repo", 77)
    return repo, Runner(
        "mini", None, "local", RunnerSpec(Lifecycle.ADOPTED, target, LABELS), State.BUSY, 0, 0
    )


@pytest.fixture(scope="module")
def bitcoin():
    return Trace(corpus("traces/bitcoin.csv"), "bitcoin.csv").read()


def first_come_first_served(work, slots):
    free_at = [0] * slots
    for job in work:
        start = max(job.queued_at, free_at[0]) + 10
        heapq.heapreplace(free_at, start + job.duration)
        yield start - job.queued_at


def test_the_bitcoin_trace_waits_as_under_the_optimum(bitcoin):
    """Its busiest stretch stands for the whole, which the benchmark replays."""
    waits = list(first_come_first_served(bitcoin, 32))
    assert (len(waits), round(fmean(waits)), percentile(sorted(waits), 90)) == (16376, 107, 339)
    worst = waits.index(max(waits))
    stretch = bitcoin[worst - 400 : worst + 200]
    outcome = outcome_of(stretch, settings_with({"ceiling": 32}))
    best = sorted(first_come_first_served(stretch, 32))
    assert (outcome.jobs, outcome.unserved, outcome.peak_running) == (600, 0, 32)
    assert outcome.wait_mean_s == pytest.approx(fmean(best), rel=0.05)
    assert outcome.wait_p90_s == pytest.approx(percentile(best, 90), rel=0.05)


def test_the_forecast_scores_on_the_bitcoin_trace_as_the_manual_says(bitcoin):
    weeks = weekly_scores(bitcoin)
    assert [week.precision for week in weeks[:3]] == [None] * 3
    later = total(weeks[3:])
    assert (round(later.precision, 2), round(later.recall, 2)) == (0.62, 0.42)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 300)), min_size=1), st.integers(1, 4))
def test_one_pool_serves_first_come_first_served(arrivals, slots):
    work = [TraceJob("acme/app", LABELS, MONDAY + at, length) for at, length in sorted(arrivals)]
    waits = first_come_first_served(work, slots)

    outcome = outcome_of(work, settings_with({"ceiling": slots}))

    assert outcome.wait_mean_s == pytest.approx(fmean(waits), abs=0.001)
    assert outcome.peak_running <= slots
    seconds = sum(job.duration + 10 for job in work)
    assert outcome.runner_hours == pytest.approx(seconds / HOUR, abs=0.0001)


def everything(backlog, *_):
    return [queued.job for queued in backlog.jobs.values()]


@pytest.fixture
def shown(monkeypatch):
    """How many jobs each plan was made for."""
    counts, plan = [], Planner.plan

    def watched(planner, snapshot, *counted):
        counts.append(len(snapshot.jobs))
        return plan(planner, snapshot, *counted)

    monkeypatch.setattr(Planner, "plan", watched)
    return counts


@pytest.mark.parametrize(
    "pool", [{}, {"scope": "org"}, {"pacing": "burst"}, {**PERSISTENT, "provision_unserved": True}]
)
def test_many_waiting_repos_cost_little_and_fare_as_if_the_planner_saw_all(
    pool, shown, monkeypatch
):
    work = [job for n in range(40) for job in jobs(1, 90 + n, 7 * n, f"acme/r{n % 31}")]
    outcome, cost = outcome_of(work, settings_with(pool=pool)), sum(shown)
    monkeypatch.setattr(Backlog, "window", everything)
    assert outcome == outcome_of(work, settings_with(pool=pool))
    assert cost < (sum(shown) - cost) / 2


@pytest.mark.parametrize("rule", [{"repos": ["acme/urgent"]}, {"workflows": ["Deploy"]}])
@pytest.mark.parametrize("priority", [1000, 10, -10])
def test_a_priority_counts_however_many_repos_wait_before_it(rule, priority, monkeypatch):
    work = [job for n in range(60) for job in jobs(1, 90 + n, n, f"acme/r{n}")]
    work += jobs(8, at=100, repo="acme/urgent")
    work += [job._replace(workflow="Deploy") for job in jobs(2, at=101, repo="acme/urgent")]
    ranked = settings_with(priorities=[{"priority": priority, **rule}])
    outcome = outcome_of(work, ranked)
    monkeypatch.setattr(Backlog, "window", everything)
    assert outcome == outcome_of(work, ranked)


def test_the_planner_is_shown_no_more_of_a_backlog_than_it_can_act_on(shown):
    strays = [job for n in range(500) for job in jobs(1, labels=(f"run-{n}",))]
    outcome = outcome_of(jobs(1000) + strays, settings_with())
    assert (outcome.jobs, outcome.unserved) == (1500, 500)
    assert max(shown) < 10
    assert len(shown) < 3000


@pytest.mark.parametrize(
    ("pool", "labels", "reason"),
    [
        ({}, ("gpu",), "labels [gpu]"),
        ({}, (), "labels []"),
        ({"repos": ["other/*"]}, LABELS, "No pool"),
        ({"max": 0}, LABELS, "pools.ci.max"),
        (PERSISTENT, LABELS, "provision_unserved"),
    ],
)
def test_jobs_that_nothing_can_serve_end_as_unserved(pool, labels, reason):
    outcome = outcome_of(jobs(3, labels=labels), settings_with(pool=pool))
    assert (outcome.jobs, outcome.unserved, outcome.wait_p90_s) == (3, 3, None)
    assert reason in outcome.unserved_reasons[0].reason


def test_a_schedule_does_not_keep_a_hopeless_replay_going(monkeypatch):
    monkeypatch.setattr(engine, "PATIENCE", DAY)
    window = {"start": "08:00", "end": "09:00", "min": 1}
    pool = {**PERSISTENT, "repos": ["acme/*", "acme/web"], "schedule": [window]}
    outcome = outcome_of(jobs(1), settings_with(pool=pool))
    assert (outcome.unserved, outcome.runner_hours) == (1, 0)


def test_a_warm_runner_saves_the_start_up_and_costs_runner_hours():
    work = jobs(1) + jobs(1, at=HOUR)
    cold = outcome_of(work, settings_with())
    warm = outcome_of(work, settings_with(pool={"repos": ["acme/app"], "min": 1}))
    assert (cold.wait_mean_s, warm.wait_mean_s) == (10, 5)
    assert cold.runner_hours < 0.1 < 1 < warm.runner_hours


def test_pacing_is_in_force():
    outcome = outcome_of(jobs(1), settings_with(pool={"pacing": "sustained", "min_queued": "7m"}))
    assert outcome.wait_mean_s == 430


def test_an_unpaced_persistent_pool_starts_its_runners_together():
    pool = {**PERSISTENT, "pacing": "immediate", "provision_unserved": True}
    assert outcome_of(jobs(2), settings_with(pool=pool)).wait_p90_s == 10


def test_repos_share_the_slots_and_are_reported_apart():
    outcome = outcome_of(jobs(10) + jobs(1, at=1, repo="acme/web"), settings_with())
    assert outcome.repos["acme/web"].wait_mean_s == 119
    assert list(outcome.repos) == ["acme/app", "acme/web"]


def test_a_repo_limit_is_in_force():
    assert outcome_of(jobs(4), settings_with(pool={"max_per_repo": 1})).peak_running == 1


def test_an_organization_pool_serves_the_repos_that_it_names():
    work = jobs(1) + jobs(1, repo="acme/api") + jobs(1, repo="acme/web")
    pool = {"scope": "org", "repos": ["acme/a*"], "events": ["schedule"]}
    outcome = outcome_of(work, settings_with(pool=pool))
    assert [repo for repo, waits in outcome.repos.items() if waits.unserved] == ["acme/web"]


def test_a_persistent_runner_is_added_slowly_and_goes_after_its_idle_timeout():
    work, kept = jobs(2, duration=HOUR) + jobs(1, at=10 * DAY), [adopted("acme/app")]
    outcome = outcome_of(work, settings_with(pool=PERSISTENT), kept=kept)
    assert outcome.wait_p90_s == 610
    assert outcome.runner_hours == pytest.approx(24 * (10 + 3), abs=0.1)


def test_a_persistent_pool_grows_no_further_than_its_jobs_usually_need():
    work = [job for n in range(60) for job in jobs(1, 3000, at=n * HOUR)] + jobs(4, HOUR, 3 * DAY)
    fleet = settings_with({"ceiling": 8}, PERSISTENT)
    assert outcome_of(work, fleet, kept=[adopted("acme/app")]).peak_running == 1


@pytest.mark.parametrize(
    ("admission", "peak", "longest_wait"),
    [({}, 3, 0), ({"mode": "enforce"}, 2, 100), ({"mode": "enforce", "max_wait": "30s"}, 3, 30)],
)
def test_only_the_job_hooks_hold_adopted_runners_to_the_ceiling(admission, peak, longest_wait):
    repos = ["acme/a", "acme/b", "acme/c"]
    work = [job for repo in repos for job in jobs(1, repo=repo)]
    fleet = settings_with(pools={}, admission=admission)
    outcome = outcome_of(work, fleet, kept=list(map(adopted, repos)))
    assert (outcome.peak_running, outcome.wait_p90_s) == (peak, longest_wait)


GB = 10**9
MACHINE = {"ceiling": None, "total_cpus": 12, "total_memory": "24GB"}


def sized(count, duration, cpus, memory, labels=LABELS, at=0):
    return [
        TraceJob("acme/app", labels, MONDAY + at, duration, "", None, cpus, memory * GB)
    ] * count


def test_sized_jobs_fill_the_memory_and_no_more():
    outcome = outcome_of(sized(9, 100, 1, 5), settings_with(MACHINE))
    assert (outcome.peak_running, outcome.peak_memory_bytes) == (4, 20 * GB)
    assert outcome_of(jobs(2), settings_with(MACHINE)).peak_memory_bytes is None


def test_short_jobs_pass_long_ones_where_labels_tell_them_apart():
    work = sized(6, 1200, 4, 7, ("large",)) + sized(3, 20, 0.5, 1, at=30)
    pool = {"labels": ["large"]}
    by_size = outcome_of(work, settings_with(MACHINE, pool))
    by_count = outcome_of(work, settings_with(MACHINE | {"ceiling": 3}, pool))
    assert (by_size.short_jobs.jobs, by_size.short_jobs.wait_p90_s) == (3, 10)
    assert by_count.short_jobs.wait_p90_s > 1000
    assert by_size.peak_memory_bytes == 24 * GB


def test_a_large_job_far_back_in_the_queue_is_still_charged_for(monkeypatch):
    work = sized(12, 100, 1, 1) + sized(1, 100, 1, 20) + sized(3, 100, 1, 1)
    fleet = settings_with(MACHINE | {"ceiling": 6})
    outcome = outcome_of(work, fleet)
    monkeypatch.setattr(Backlog, "window", everything)
    assert outcome == outcome_of(work, fleet)
    assert outcome.peak_memory_bytes <= 24 * GB


def test_a_schedule_on_a_wildcard_pool_warms_the_repo_that_is_busy_then():
    work = jobs(1, repo="acme/night") * 2 + jobs(1, at=9 * HOUR)
    pool = {"schedule": [{"start": "08:00", "end": "10:00", "min": 1}]}
    outcome = outcome_of(work, settings_with(pool=pool))
    assert [waits.wait_mean_s for waits in outcome.repos.values()] == [10, 0]


def test_the_job_hooks_let_a_light_job_pass_a_held_heavy_one():
    work = sized(1, 1200, 8, 15) * 2 + sized(1, 20, 0.5, 1, at=5)
    fleet = settings_with(MACHINE, pools={}, admission={"mode": "enforce", "max_wait": "1h"})
    outcome = outcome_of(work, fleet, kept=[adopted("acme/app")] * 3)
    assert (outcome.short_jobs.wait_p90_s, outcome.wait_p90_s) == (0, 1200)


def test_a_small_job_of_a_repo_far_down_the_line_passes_as_it_would_live(monkeypatch):
    heavy = [job._replace(repo=f"acme/r{n}") for n, job in enumerate(sized(20, 300, 1, 20))]
    work, fleet = heavy + sized(1, 5, 1, 1, at=1), settings_with(MACHINE | {"ceiling": 2})
    outcome = outcome_of(work, fleet)
    assert outcome.repos["acme/app"].wait_mean_s == 10
    monkeypatch.setattr(Backlog, "window", everything)
    assert outcome == outcome_of(work, fleet)


@pytest.mark.parametrize("first", [PERSISTENT, {"pacing": "sustained"}, {"max": 1}])
def test_a_repo_pool_behind_an_organization_pool_fares_as_if_the_planner_saw_all(
    first, monkeypatch
):
    pools = {"org": {"scope": "org", **first}, "repo": {"labels": ["more"], "max_per_repo": 1}}
    work = [job for at in range(20) for job in jobs(1, at=10 * at)]
    work += [job for n in range(8) for job in jobs(1, at=200, repo=f"acme/r{n}")]
    fleet = settings_with({"ceiling": 12}, pools=pools)
    outcome = outcome_of(work, fleet)
    monkeypatch.setattr(Backlog, "window", everything)
    assert (outcome.unserved, outcome) == (0, outcome_of(work, fleet))


def test_a_stream_of_small_jobs_of_one_length_does_not_starve_a_large_job():
    small = [job for n in range(300) for job in sized(1, 60, 0.2, 1, ("small",), at=10 * n)]
    large = sized(1, 100, 12, 24, ("large",), at=100)[0]._replace(repo="acme/large")
    work = sorted([*small, large], key=lambda job: job.queued_at)
    outcome = outcome_of(work, settings_with(MACHINE, {"labels": ["small", "large"]}))
    assert outcome.repos["acme/large"].wait_mean_s < 400
