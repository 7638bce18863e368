"""Each recommendation names the change that a replay showed to help."""

from itertools import cycle

import pytest

from app.capacity.recommendations import Recommendations, recommend
from app.capacity.series import HOUR, TraceJob
from app.capacity.sizing.ceiling import LoadSample, load_levels
from app.capacity.undo import AppliedChanges
from app.capacity.whatif.proposal import running_nothing
from app.capacity.whatif.trials import SettingChange, Trials
from app.model.host import HostReport, HostState, Reading
from app.settings.layers import Layers
from tests.capacity.builders import MONDAY

GB = 10**9
LABELS = ("self-hosted",)
HOSTS = {"local": HostState(HostReport(reading=Reading(cores=12, memory_bytes=32 * GB)), 1)}


def every_hour(*jobs, hours=5):
    return [
        job._replace(queued_at=MONDAY + n * HOUR + job.queued_at)
        for n in range(hours)
        for job in jobs
    ]


TEST = TraceJob("acme/app", LABELS, 0, 300, "test")
BUILD = TraceJob("acme/app", LABELS, 0, 900, "build", "CI", 4, 8 * GB)
LINT = TraceJob("acme/app", LABELS, 5, 20, "lint", "CI", 0.5, GB // 2)
FOUR_AT_ONCE = every_hour(*[TEST] * 4)


def advice_for(*arguments, **options):
    return recommended(*arguments, **options).items


def recommended(jobs, host=None, pool=None, loads=()):
    file = {"hosts": {"local": host or {}}, "pools": {"ci": pool or {}}}
    samples = [LoadSample(n, load, 12, False) for n, load in enumerate(loads)] * 10
    trials = Trials(jobs, running_nothing(Layers(file=file)), HOSTS, 10, str)
    return recommend(trials, {"local": load_levels(samples)})


@pytest.mark.parametrize(
    ("host", "pool", "loads", "sentence"),
    [
        (
            {"ceiling": 4},
            {"max": 2},
            [0, 1, 3],
            "Raise `pools.ci.max` from 2 to 4: p90 wait falls from 5m20s to 10s.",
        ),
        (
            {"ceiling": 4},
            {"max": 4, "max_per_repo": 2},
            [],
            "Raise `pools.ci.max_per_repo` from 2 to 4",
        ),
        (
            {"ceiling": 4},
            {"pacing": "burst"},
            [],
            "Change `pools.ci.pacing` from burst to immediate",
        ),
        ({"ceiling": 3}, {}, [0, 1, 2, 3], "Raise `hosts.local.ceiling` from 3 to 4"),
        (
            {"ceiling": 3},
            {"max": 3},
            [],
            "Raise `pools.ci.max` from 3 to 6 and raise `hosts.local.ceiling` from 3 to 4",
        ),
        (
            {"ceiling": 2},
            {},
            [0, 6, 12],
            "Add a machine like local (12 cores, 32GB): p90 wait falls from 5m20s to 10s.",
        ),
        (
            {"ceiling": 4},
            {},
            [0, 9, 20, 30, 60],
            "Lower `hosts.local.ceiling` from 4 to 3: the host is no longer overloaded, "
            "and p90 wait rises from 10s to 5m20s.",
        ),
    ],
)
def test_the_limit_that_binds_is_the_one_that_is_named(host, pool, loads, sentence):
    (only,) = advice_for(FOUR_AT_ONCE, host, pool, loads)
    assert only.sentence.startswith(sentence)


def test_there_is_no_advice_with_no_waits_with_few_jobs_or_while_sizes_are_unlearned():
    assert not advice_for(FOUR_AT_ONCE, {"ceiling": 4})
    assert not advice_for(FOUR_AT_ONCE[:19], {"ceiling": 1})
    assert not advice_for(FOUR_AT_ONCE)


@pytest.mark.parametrize(
    ("host", "pool"),
    [
        ({}, {"scope": "org", "lifecycle": "persistent", "pacing": "immediate", "min": 4}),
        ({"backend": "docker", "image": "a"}, {"image": "b", "cpus": 2}),
        ({"backend": "kubernetes", "image": "a"}, {"hosts": ["local"], "min": 1, "scope": "org"}),
    ],
)
def test_only_changes_that_the_settings_allow_are_tried(host, pool):
    advice = advice_for(every_hour(*[TEST] * 8), {"ceiling": 4, **host}, pool, [0, 3, 6, 9, 12])
    assert not any("max_per_repo" in each.sentence for each in advice)
    assert advice or pool.get("lifecycle")


def test_what_removing_a_ceiling_would_have_gained():
    first, *_ = advice_for(every_hour(*[LINT] * 8), {"ceiling": 2})
    assert (
        first.sentence == "Remove `hosts.local.ceiling`, now 2: p90 wait falls from 1m40s to 10s."
    )
    assert "At most 8 jobs would have run" in first.detail
    assert "at most 4GB of memory" in first.detail
    assert first.changes == [("hosts.local.ceiling", 2, None)]


def test_smaller_sizes_are_tried_before_another_machine():
    (only,) = advice_for(every_hour(*[LINT] * 12), pool={"cpus": 3, "memory": "8GB"})
    assert only.sentence == (
        "Give the jobs of pool ci smaller sizes: p90 wait falls from 1m40s to 10s."
    )
    assert only.changes == [("pools.ci.cpus", "3", None), ("pools.ci.memory", "8GB", None)]
    assert "the largest 0.5 CPUs and 500MB" in only.detail


def test_the_size_of_a_hosts_containers_is_tried_too():
    host = {"backend": "docker", "image": "a", "memory": "8GB"}
    (only,) = advice_for(every_hour(*[LINT] * 12), host)
    assert only.changes == [("hosts.local.memory", "8GB", None)]


def test_a_size_and_a_ceiling_that_both_bind_are_offered_together():
    (only,) = advice_for(every_hour(*[LINT] * 12), {"ceiling": 3}, {"memory": "8GB"})
    assert {change.key for change in only.changes} == {"hosts.local.ceiling", "pools.ci.memory"}


def test_jobs_that_use_their_size_need_another_machine():
    (only,) = advice_for(every_hour(*[BUILD] * 6), pool={"cpus": 4, "memory": "8GB"})
    assert only.action.startswith("Add a machine")


def test_a_few_minutes_of_history_give_no_advice():
    burst = [TEST._replace(queued_at=MONDAY + HOUR - 150 + 5 * n) for n in range(60)]
    assert recommended(burst, {"ceiling": 2}) == Recommendations()


def test_an_untried_machine_is_not_said_to_be_useless():
    assert "Another machine is not tried until" in recommended(every_hour(*[TEST] * 12)).doubt


def having_waited(jobs, *waits):
    return [job._replace(waited=wait) for job, wait in zip(jobs, cycle(waits))]


@pytest.mark.parametrize(
    ("waits", "doubt"),
    [
        ((8, 8, 300, 300), None),
        ((60, 60, 700, 700), None),
        ((0, 2, 4, 6), "a p90 wait of 5m, but it really was 6s. The jobs may have had other"),
        ((900, 900, 3600, 3600), "a p90 wait of 5m20s, but it really was 1h. The settings may"),
    ],
)
def test_only_a_replay_that_agrees_with_the_real_waits_gives_advice(waits, doubt):
    found = recommended(having_waited(FOUR_AT_ONCE, *waits), {"ceiling": 4}, {"max": 2})
    assert bool(found.items) == (doubt is None)
    assert doubt in found.doubt if doubt else not found.doubt


def test_runners_that_start_at_once_are_not_replayed_into_a_queue():
    brief = every_hour(*(LINT._replace(queued_at=3 * n, duration=4) for n in range(60)))
    assert advice_for(brief, {"ceiling": 2})
    found = recommended(having_waited(brief, 1), {"ceiling": 2})
    assert found.basis and not found.items and not found.doubt


def test_after_a_change_of_settings_advice_comes_from_the_jobs_since():
    jobs = every_hour(*[TEST] * 4, hours=10)
    history = having_waited(jobs[:20], 3600) + having_waited(jobs[20:], 8, 8, 300, 300)
    found = recommended(history, {"ceiling": 4}, {"max": 2})
    assert found.basis == "the last 20 jobs, over 4h"
    assert found.items[0].action == "Raise `pools.ci.max` from 2 to 4"


def test_an_overloaded_host_is_named_without_the_figures_of_a_replay_that_disagrees():
    history = having_waited(FOUR_AT_ONCE, 3600)
    (only,) = advice_for(history, {"ceiling": 4}, loads=[0, 9, 20, 30, 60])
    assert only.sentence.endswith("from 4 to 3: the host is no longer overloaded.")


def test_light_and_heavy_jobs_that_share_labels_are_named_with_their_new_runs_on():
    (only,) = advice_for(every_hour(*[BUILD] * 4, LINT, LINT))
    assert only.action == "In acme/app, give “CI / build” `runs-on: [self-hosted, large]`"
    assert only.effect.endswith("to 10s")
    assert "“CI / lint”" in only.detail
    assert only.changes == [("pools.ci.labels", [], ["large"])]


async def test_an_undo_restores_what_was_stored_and_what_was_not(site):
    await site.settings.store("pools.ci.max", 2)
    applied = AppliedChanges(site.settings)
    changes = [SettingChange("pools.ci.max", 2, 4), SettingChange("hosts.local.ceiling", 1, None)]
    await applied.apply(changes)
    now = site.settings.current
    assert (now.pools["ci"].max, now.hosts["local"].ceiling, site.settings.problems) == (
        4,
        None,
        [],
    )
    assert await applied.undo() == changes
    assert site.settings.layers.stored == {"pools.ci.max": 2}


async def test_an_undo_never_overwrites_a_later_edit(site):
    applied = AppliedChanges(site.settings)
    await applied.apply([SettingChange("hosts.local.ceiling", 1, 2)])
    await site.settings.store("hosts.local.ceiling", 5)
    assert not await applied.undo()
    assert site.settings.current.hosts["local"].ceiling == 5


def test_a_machine_to_add_is_described_by_the_totals_that_were_replayed():
    host = {"ceiling": 2, "total_cpus": 6, "total_memory": "8GB"}
    (only,) = advice_for(FOUR_AT_ONCE, host, loads=[0, 6, 12])
    assert only.action == "Add a machine like local (6 CPUs, 8GB)"
