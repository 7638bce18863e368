"""From the settings, through what a runner is started with, to the guard's verdict."""

from dataclasses import replace

import pytest

from app.model import membership
from app.model.directory import Installation, Repo, RepoDirectory, RunnerGroup, Target
from app.model.host import HostState
from app.model.runner import Runner, State
from app.model.spec import Renewal
from app.planner.launch_spec import launch_spec
from app.planner.renames import outdated_lines
from app.planner.spec import desired_spec, spec_for, trust_for
from app.settings import Settings
from app.store.database import Database
from app.store.repos import load_directory, save_directory
from tests.hooks.test_guard import FORK, pull, verdict

WEB, API, OLD = Repo(1, "acme/web", 9), Repo(3, "acme/api", 9), Repo(4, "acme/old", 9)
NEW = Repo(5, "acme/new", 9)
SITE = replace(WEB, name="acme/Site")
ACME = RepoDirectory(
    {9: Installation(9, "acme", selected=False)}, {repo.id: repo for repo in (WEB, API, OLD)}
)
PRIVATE_ONLY = RunnerGroup(1, "Default", allows_public=False)


def settings_with(pool="ci", **values):
    hosts = {"local": {"root": "/srv/runners", "trust_jobs": True}}
    return Settings.model_validate({"hosts": hosts, "pools": {pool: values}})


def runner_of(settings, directory=ACME, trust=None):
    ((name, pool),) = settings.pools.items()
    target = WEB.target(pool.scope)
    trust = replace(trust_for(pool, target, directory, {}), **trust or {})
    spec = spec_for(name, "local", target, ("ci",), settings, trust)
    return Runner("r", name, "local", spec, State.IDLE, 0, 0)


def launch(directory=ACME, group=None, pool="ci", trust=None, **values):
    settings = settings_with(pool, **values)
    return launch_spec(runner_of(settings, directory, trust), settings, directory, group)


def installed(selected):
    return membership.with_installation(ACME, Installation(9, "acme", selected=selected))


def renamed(*repos):
    return membership.announced(ACME, repos)


async def outcome(machine, spec, repo, event="push", payload=None):
    if payload is None:
        payload = {"repository": {"id": repo.id, "private": repo.private}}
    job = {"GITHUB_REPOSITORY": repo.name, "GITHUB_REPOSITORY_ID": str(repo.id)}
    env = {**spec.env, **job, "STABLEHAND_ADMISSION_DIR": None}
    return await verdict(machine, payload, event, repos=spec.files["repos"], **env)


@pytest.mark.parametrize("scope", ["repo", "org"])
@pytest.mark.parametrize("directory", [ACME, renamed(SITE)], ids=["waiting", "restarted"])
async def test_no_job_fails_for_a_rename(machine, scope, directory):
    spec = launch(directory, repos=["acme/web"], scope=scope)
    assert await outcome(machine, spec, SITE) == "allowed"
    assert "`repos`" in await outcome(machine, spec, API)


async def test_an_organizations_runner_serves_later_repos_under_any_name_of_its_owner(machine):
    spec = launch(repos=["acme/n*", "other/api"], scope="org")
    assert await outcome(machine, spec, NEW) == "allowed"
    assert await outcome(machine, spec, replace(NEW, name="acme-inc/new")) == "allowed"
    assert "`repos`" in await outcome(machine, spec, API)


@pytest.mark.parametrize(
    "repos", [["*"], ["acme/*"], ["*/*"], ["!acme/x"], ["acme/web", "acme/new"]]
)
@pytest.mark.parametrize("selected", [True, None], ids=["selected", "unread"])
async def test_an_organizations_runner_refuses_repos_without_the_app(machine, repos, selected):
    spec = launch(installed(selected), PRIVATE_ONLY, repos=repos, scope="org")
    assert await outcome(machine, spec, WEB) == "allowed"
    assert "not installed on acme/new" in await outcome(machine, spec, NEW)
    assert "not installed" in await outcome(machine, spec, replace(NEW, name=WEB.name))


async def test_a_repo_that_was_taken_from_the_app_is_refused(machine):
    spec = launch(membership.without_repos(installed(True), 9, [API.id]), scope="org")
    assert "not installed on acme/api" in await outcome(machine, spec, API)


@pytest.mark.parametrize(
    ("before", "after", "renewal"),
    [
        (installed(True), membership.with_repos(installed(True), [NEW]), Renewal.RESTART),
        (installed(True), membership.without_repos(installed(True), 9, [3]), Renewal.RESTART),
        (installed(True), membership.with_repos(installed(True), [SITE]), None),
        (installed(True), ACME, Renewal.RESTART),
        (ACME, installed(True), Renewal.RESTART),
        (ACME, membership.without_installation(ACME, 9), Renewal.RESTART),
        (ACME, membership.with_repos(ACME, [NEW]), None),
        (ACME, installed(None), None),
        (installed(True), installed(None), None),
    ],
)
def test_an_organizations_runner_follows_the_apps_repos(before, after, renewal):
    settings = settings_with(scope="org", lifecycle="persistent")
    runner = runner_of(settings, before)
    assert runner.spec.renewal_for(desired_spec(runner, settings, HostState(), after)) == renewal


async def test_a_later_repos_schedule_runs_where_no_public_repo_can_reach_the_runner(machine):
    cron = NEW, "schedule", {"schedule": "0 3 * * *"}
    assert await outcome(machine, launch(group=PRIVATE_ONLY, scope="org"), *cron) == "allowed"
    open_to_all = launch(group=replace(PRIVATE_ONLY, allows_public=True), scope="org")
    assert "is private" in await outcome(machine, open_to_all, *cron)


async def test_an_exclusion_holds_for_later_repos_and_through_a_rename(machine):
    rules = {"repos": ["acme/*", "!acme/old", "!acme/n*"], "scope": "org"}
    older = replace(OLD, name="acme/older")
    assert await outcome(machine, launch(**rules), WEB) == "allowed"
    for repo in (OLD, NEW, older):
        assert "`repos`" in await outcome(machine, launch(**rules), repo)
    assert "`repos`" in await outcome(machine, launch(renamed(older), **rules), older)


async def test_an_organization_of_12500_private_repos_is_served(machine):
    repos = [Repo(10**9 + n, f"acme/service-{n}", 9) for n in range(12_500)]
    spec = launch(membership.with_repos(ACME, repos), repos=["acme/service-*"], scope="org")
    last = replace(repos[-1], name="acme/renamed")
    assert await outcome(machine, spec, last, "schedule", {}) == "allowed"


async def test_approved_forks_run_only_where_github_asks_for_approval(machine):
    spec = launch(scope="org", trust={"allow_forks": "approved", "approved_repos": (WEB.id,)})
    after = {"workflow_run": {"head_repository": FORK}} | {"repository": pull(FORK)["repository"]}
    assert await outcome(machine, spec, WEB, "pull_request", pull(FORK)) == "allowed"
    assert "require approval" in await outcome(machine, spec, API, "pull_request", pull(FORK))
    assert "asks nobody" in await outcome(machine, spec, WEB, "pull_request_target", pull(FORK))
    assert "asks nobody" in await outcome(machine, spec, WEB, "workflow_run", after)
    assert await outcome(machine, spec, API) == "allowed"


def test_what_is_kept_belongs_to_one_pool_and_one_private_repo_and_never_meets_a_fork():
    assert launch(pool="release").cache_key not in (None, launch(pool="pr").cache_key)
    assert launch(renamed(SITE)).cache_key == launch().cache_key
    for spec in (
        launch(allow_forks=True),
        launch(trust={"allow_forks": "approved"}),
        launch(renamed(replace(WEB, private=False)), allow_public=True),
        launch(scope="org"),
    ):
        assert spec.cache_key is None


@pytest.mark.parametrize(
    ("patterns", "changes", "advice"),
    [
        (["acme/web", "acme/api", "acme/typo"], [SITE], {"acme/web": "acme/Site"}),
        (["acme/*", "!acme/web"], [SITE], {"!acme/web": "!acme/Site"}),
        (["acme/w*"], [replace(WEB, name="inc/web")], {"acme/w*": "inc/w*"}),
        (["acme/w*"], [SITE], {}),
        (["acme/web"], [SITE, replace(NEW, name="acme/web")], {}),
        (["acme/web"], [replace(WEB, name="acme/WEB")], {}),
    ],
)
def test_an_entry_that_a_rename_has_outdated_is_found(patterns, changes, advice):
    lines = outdated_lines(settings_with(repos=patterns), renamed(*changes))
    assert {line.pattern: line.replacement for line in lines} == advice


async def test_a_former_name_outlives_a_restart(tmp_path):
    async with Database.open(tmp_path / "test.db") as database:
        await save_directory(database, RepoDirectory(), renamed(SITE))
        directory = await load_directory(database)
    assert directory.target_named("Acme/Web") == Target("repo", WEB.id)
