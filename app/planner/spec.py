"""Works out the spec that the present settings give a runner."""

from collections.abc import Mapping
from dataclasses import replace

from app.model.directory import ForkPolicy, RepoDirectory, Target
from app.model.host import PLATFORMS, HostState
from app.model.job import Job
from app.model.labels import Labels, folded
from app.model.runner import UNKNOWN_TARGET, Runner
from app.model.spec import Lifecycle, RunnerSpec, Trust, digest
from app.settings import Pool, Settings
from app.settings.builds import build_of, env_hash_of

Policies = Mapping[int, ForkPolicy]


def trust_for(
    pool: Pool,
    target: Target,
    directory: RepoDirectory,
    policies: Policies,
    before: Trust | None = None,
) -> Trust:
    """Combine a pool's trust rules with what GitHub says of the target.

    `before` is the present trust of an existing runner, and fills in what GitHub has not yet said.
    """
    trust = pool.trust
    if pool.allow_forks == "approved":
        earlier = before.approved_repos if before else ()
        trust = replace(trust, approved_repos=_approved_repos(target, directory, policies, earlier))
    if target.scope == "org" and _has_selected_repos(target, directory, before):
        ids = sorted(repo.id for repo in directory.repos_of(target))
        trust = replace(trust, selected_repos_hash=digest(ids))
    return trust


def _has_selected_repos(org: Target, directory: RepoDirectory, before: Trust | None) -> bool:
    """Return whether the App is installed on only some of an organization's repos.

    Until GitHub has said, an existing runner keeps its answer and a new runner assumes yes.
    """
    installation = directory.installations.get(org.id)
    if installation is None:  # The App was uninstalled, so it has no repo there.
        return True
    if installation.selected is None:
        return before is None or before.selected_repos_hash is not None
    return installation.selected


def _approved_repos(
    target: Target, directory: RepoDirectory, policies: Policies, before: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the ids of the repos that require approval of all outsiders' runs.

    A repo whose policy has not been read since the daemon started keeps its answer from `before`.
    """
    ids = sorted(repo.id for repo in directory.repos_of(target)) if policies or before else ()
    return tuple(
        id for id in ids if (policies[id].approves_all if id in policies else id in before)
    )


def spec_for(
    name: str,
    host: str,
    target: Target,
    labels: Labels,
    settings: Settings,
    trust: Trust | None = None,
) -> RunnerSpec:
    pool = settings.pools[name]
    whole = (settings.labels_for(pool, host, platform) for platform in PLATFORMS)
    return RunnerSpec(
        Lifecycle(pool.lifecycle),
        target._replace(scope=pool.scope),
        labels,
        pool.runner_group,
        trust or pool.trust,
        build_of(pool, settings.hosts[host]),
        narrowed=not pool.persistent and all(folded(labels) != folded(each) for each in whole),
        env_hash=env_hash_of(pool, settings.hosts[host]),
    )


def has_place(name: str, place: str | Target, settings: Settings, directory: RepoDirectory) -> bool:
    """Return whether a pool may launch runners at `place`, which is a host or a target."""
    if (pool := settings.pools.get(name)) is None:
        return False
    if isinstance(place, str):
        return place in settings.hosts_of(pool)
    repos = directory.repos_of(place) if place.scope == pool.scope else ()
    return any(pool.serves(repo.name) and not repo.archived for repo in repos)


def desired_spec(
    runner: Runner,
    settings: Settings,
    host: HostState,
    directory: RepoDirectory,
    policies: Policies | None = None,
) -> RunnerSpec | None:
    """Return the spec that a runner should have, or None if the settings no longer allow it.

    Renaming a repo does not by itself take the repo's runners out of their pool.
    """
    pool = settings.pools.get(runner.pool or "")
    if pool is None or runner.host not in settings.hosts_of(pool):
        return None
    served = (pool.serves(repo.name) for repo in directory.repos_of(runner.target))
    if runner.target.scope == "repo" and pool.repos != runner.spec.trust.repos and not any(served):
        return None
    labels = runner.labels  # The runner keeps its labels until its host has reported a platform.
    if host.heartbeat_at is not None:
        labels = settings.labels_for(pool, runner.host, host.report.platform)
    if runner.spec.narrowed and folded(runner.labels) <= folded(labels):
        labels = runner.labels
    trust = trust_for(pool, runner.target, directory, policies or {}, runner.spec.trust)
    return spec_for(runner.pool or "", runner.host, runner.target, labels, settings, trust)


def recovered_spec(
    runner: Runner, job: Job, settings: Settings, directory: RepoDirectory
) -> RunnerSpec:
    """Rebuild the spec of a runner whose row was lost, taking the target from its job's repo."""
    pool, repo = settings.pools.get(runner.pool or ""), directory.repos.get(job.repo_id)
    return replace(runner.spec, target=repo.target(pool.scope) if pool and repo else UNKNOWN_TARGET)
