from dataclasses import dataclass, field, replace

import pytest

from app.capacity.forecast.model import Prediction, Score
from app.capacity.forecast.prewarm import Prewarmer, prewarm_status
from app.capacity.series import HOUR, RepoPool
from app.model.directory import Installation, Repo, RepoDirectory, Target
from app.model.host import HostReport, HostState, Reading
from app.model.job import Job, Status
from app.model.runner import Runner, State, Wanted
from app.model.spec import Lifecycle, RunnerSpec
from app.planner import plan
from app.planner.snapshot import PlannerState, Snapshot
from app.status.wording import describe
from tests.capacity.builders import MONDAY, REPO_POOL, settings_with

TARGET = Target("repo", 1)
LABELS = ("self-hosted", "Linux", "X64")
RUNNER = Runner(
    "one",
    "ci",
    "local",
    RunnerSpec(Lifecycle.PERSISTENT, TARGET, LABELS),
    State.IDLE,
    MONDAY,
    MONDAY,
)
JOB = Job(1, 1, 1, "test", LABELS, Status.QUEUED, MONDAY)
WINDOW = Prediction(MONDAY + 1800, REPO_POOL, peak=3, weeks=3)


@dataclass
class Case:
    """As it stands, every guard is passed."""

    now: float = MONDAY
    windows: tuple = (WINDOW,)
    score: Score = Score(hits=20)  # noqa: RUF009
    prewarm: dict = field(default_factory=dict)
    pool: dict = field(default_factory=dict)
    host: HostState = field(default_factory=HostState)
    private: bool = True
    runners: tuple = (RUNNER,)
    jobs: tuple = ()
    state: PlannerState = field(default_factory=PlannerState)

    @property
    def facts(self):
        repos = {id: Repo(id, f"acme/repo{id}", 9, self.private) for id in (1, 2)}
        owner = Installation(9, "acme", permissions={"administration": "write"})
        hosts = {"local": replace(self.host, heartbeat_at=self.now)}
        snapshot = Snapshot(
            self.now,
            RepoDirectory({9: owner}, repos),
            hosts,
            jobs=self.jobs,
            runners=self.runners,
            state=self.state,
        )
        return snapshot, settings_with(
            pool={"lifecycle": "persistent", **self.pool}, prewarm={"enabled": True, **self.prewarm}
        )

    def sweep(self, prewarmer=None):
        return (prewarmer or Prewarmer()).sweep(self.windows, self.score, *self.facts)


def test_one_runner_is_added_with_its_reason_and_the_remaining_deficit():
    snapshot, settings = Case().facts
    (launch,) = plan(replace(snapshot, warm=Case().sweep()), settings).launches
    assert describe(launch.reason) == (
        "Forecast: 3 jobs at once in acme/repo1 from Mon 00:30 UTC, going by a burst in 3 of the "
        "last 8 weeks. This brings the total to 2 runners, with 1 still lacking."
    )


@pytest.mark.parametrize("case", [Case(prewarm={"enabled": False}), Case(score=Score(19))])
def test_it_needs_both_the_setting_and_a_proved_forecast(case):
    assert case.sweep() == []
    prewarmer = Prewarmer()
    assert Case().sweep(prewarmer)
    assert case.sweep(prewarmer) == []


GUARDS = {
    "over 29m away": Case(prewarm={"lead": "29m"}),
    "has begun": Case(now=WINDOW.start),
    "confidence": Case(prewarm={"min_confidence": "high"}),
    "already has 1 runner": Case(windows=(WINDOW._replace(peak=1),)),
    "repo is at its maximum": Case(pool={"max_per_repo": 1}),
    "pool is at its maximum": Case(pool={"max": 1}),
    "queued or": Case(jobs=(JOB,)),
    "running work": Case(jobs=(replace(JOB, status=Status.IN_PROGRESS),)),
    "less than 1h ago": Case(state=PlannerState(grown_at={("ci", TARGET): MONDAY - 3599})),
    "No host has": Case(host=HostState(HostReport(reading=Reading(free_disk=1)))),
    "headroom": Case(host=HostState(drained=True)),
    "its first": Case(runners=()),
    "no runner that stays": Case(runners=(replace(RUNNER, wanted=Wanted.DRAINED),)),
    "No pool may": Case(private=False),
}


@pytest.mark.parametrize(("reason", "case"), GUARDS.items(), ids=GUARDS)
def test_each_guard_blocks_on_its_own(reason, case):
    assert case.sweep() == []
    assert reason in Prewarmer().outlook(case.windows, *case.facts)[0].refusal


def test_a_second_runner_waits_for_the_cooldown():
    prewarmer, case = Prewarmer(), Case(prewarm={"cooldown": "10m"})
    case.sweep(prewarmer)
    case.runners = (RUNNER, replace(RUNNER, name="two"))
    assert [warm.runners for warm in replace(case, now=MONDAY + 540).sweep(prewarmer)] == [2]
    assert [warm.runners for warm in replace(case, now=MONDAY + 600).sweep(prewarmer)] == [3]


def test_a_sweep_adds_one_runner_however_many_repos_expect_a_burst():
    case = Case(
        windows=(WINDOW, WINDOW._replace(repo_pool=RepoPool(2, "ci"))),
        runners=(
            RUNNER,
            replace(RUNNER, name="two", spec=replace(RUNNER.spec, target=Target("repo", 2))),
        ),
    )
    prewarmer = Prewarmer()
    raises = [len(replace(case, now=MONDAY + later).sweep(prewarmer)) for later in (0, 59, 60)]
    assert raises == [1, 1, 2]


def test_a_raise_does_not_undo_the_trimming_of_a_repo():
    prewarmer = Prewarmer()
    assert Case().sweep(prewarmer)
    assert Case(runners=()).sweep(prewarmer) == []


def test_an_ephemeral_pool_is_raised_just_before_the_window_and_for_an_hour():
    prewarmer, case = Prewarmer(), Case(pool={"lifecycle": "ephemeral"}, runners=())
    minimums = [
        [warm.runners for warm in replace(case, now=WINDOW.start + offset).sweep(prewarmer)]
        for offset in (-400, -300, HOUR - 1, HOUR)
    ]
    assert minimums == [[], [1], [1], []]


def test_a_window_says_what_will_happen_and_when():
    prewarmer = Prewarmer()

    def outlook(case):
        return prewarmer.outlook(case.windows, *case.facts)[0].text

    assert outlook(Case(prewarm={"lead": "10m"})).startswith("A runner is added from Mon 00:20 UTC")
    assert outlook(Case(private=False, prewarm={"lead": "10m"})).startswith("No runner is added.")
    assert outlook(Case()) == "A runner is added within a minute."
    Case().sweep(prewarmer)
    assert outlook(Case()) == "Pre-warming keeps 2 runners until Mon 01:30 UTC."


@pytest.mark.parametrize(
    ("enabled", "hits", "autoscale", "words"),
    [
        (False, 0, "live", "off, so the forecast only watches. It is not proved"),
        (False, 20, "live", "Set `prewarm.enabled`"),
        (True, 0, "live", "on, and will add runners once"),
        (True, 20, "off", "adds no runner while `autoscale` is off"),
        (True, 20, "live", "runners are added ahead"),
    ],
)
def test_the_forecast_says_whether_it_acts(enabled, hits, autoscale, words):
    settings = settings_with(prewarm={"enabled": enabled}, autoscale=autoscale)
    assert words in prewarm_status(Score(hits), settings)
