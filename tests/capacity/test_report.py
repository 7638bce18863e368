from dataclasses import replace

import pytest

from app.capacity.advice import AdviceInputs, advise
from app.capacity.forecast.model import Score
from app.capacity.forecast.prewarm import Prewarmer
from app.capacity.report import report
from app.capacity.sampler import figures
from app.capacity.series import DAY, HOUR, RepoPool
from app.model.directory import RepoDirectory, Target
from app.model.host import HostState
from app.model.runner import Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.planner import plan
from app.planner.snapshot import Snapshot
from tests.capacity.builders import MONDAY, series_of, settings_with

NOW = MONDAY + 2 * DAY
ADOPTED = Runner(
    "mini",
    None,
    "local",
    RunnerSpec(Lifecycle.ADOPTED, Target("repo", 0), ("a",)),
    State.IDLE,
    0,
    0,
)


def report_on(at_once, pool=None, runners=(), settings=None):
    """For repos that each queue that many jobs every hour, on a host with a ceiling of 2."""
    lines = {
        RepoPool(id, "ci"): series_of([(MONDAY + n * HOUR, 600, 0) for n in range(24)] * jobs)
        for id, jobs in enumerate(at_once)
    }
    names = {line.repo_id: f"acme/repo{line.repo_id}" for line in lines}
    settings = settings or settings_with(pool=pool)
    advice = advise(AdviceInputs(lines, names, {}, {}, [], [], {}), settings, NOW)
    snapshot = Snapshot(NOW, RepoDirectory(), {}, runners=runners)
    return report(advice, None, Score(), Prewarmer(), snapshot, settings)


@pytest.mark.parametrize(
    ("at_once", "verdict"),
    [
        ([], "There is not enough history yet"),
        ([1, 1], "Every repo with enough history gets"),
        ([1, 3], "acme/repo1 usually has work for more runners"),
        ([3, 3], "2 repos usually have work for more runners"),
        ([2, 2, 1], "Together the repos usually have 5 jobs at once, and the hosts run 2."),
    ],
)
def test_the_verdict_says_whether_more_runners_are_needed(at_once, verdict):
    assert report_on(at_once)["verdict"].startswith(verdict)


def test_a_persistent_pool_has_its_hand_registered_runners_and_wants_no_more_than_its_cap():
    (row,) = report_on([6], {"lifecycle": "persistent"}, [ADOPTED])["sizing"]
    assert (row["have"], row["want"], row["uncapped"], row["lacks"]) == (1, 4, 6, 3)


def test_a_job_that_the_hooks_hold_is_sampled_as_queued_and_not_as_load():
    runners = [replace(ADOPTED, name=f"r{id}", state=State.BUSY, job_id=id) for id in range(1, 7)]
    snapshot = Snapshot(
        NOW, RepoDirectory(), {"local": HostState(heartbeat_at=NOW)}, runners=runners
    )
    queued, running, hosts = figures(snapshot, plan(snapshot, settings_with()), {3, 4, 5, 6})
    assert (queued, running, hosts["local"][0]) == (4, 2, 2)


def test_a_host_that_admits_by_size_is_not_said_to_stop_at_a_number():
    def row_of(pool):
        settings = settings_with({"ceiling": None}, {"cpus": 0.1, **pool})
        [row] = report_on([9], settings=settings)["sizing"]
        return row["on_demand"], row["by_size"], row["lacks"]

    assert row_of({}) == (32, True, 0)
    assert row_of({"max": 8}) == (8, False, 1)
