"""What a runner is started with: its environment, the guard's rules, and its tool cache. Pure."""

from app.model.directory import RepoDirectory
from app.model.instance import LaunchSpec
from app.model.runner import Runner
from app.model.spec import Kind
from app.settings import Settings


def launch_spec(runner: Runner, settings: Settings, directory: RepoDirectory) -> LaunchSpec:
    """Trust comes from the runner's own spec, never from its pool's settings of today."""
    host, pool = settings.hosts[runner.host], settings.pools[runner.pool or ""]
    env = {**host.env, **pool.env, **_guard_rules(runner, directory)}
    if host.runs_job_hooks:
        env["STABLEHAND_ADMISSION_DIR"] = str(settings.admission_dir)
    return LaunchSpec(runner.name, env, cache_key=_cache_key(runner, directory))


def _guard_rules(runner: Runner, directory: RepoDirectory) -> dict[str, str]:
    repos, trust = directory.repos_of(runner.target), runner.spec.trust
    return {
        "STABLEHAND_GUARD_REPOS": " ".join(trust.repos),
        "STABLEHAND_GUARD_EVENTS": " ".join(trust.events or ["*"]),
        "STABLEHAND_GUARD_PUBLIC": "allow" if trust.allow_public else "refuse",
        "STABLEHAND_GUARD_FORKS": "allow" if trust.allow_forks else "refuse",
        "STABLEHAND_GUARD_PRIVATE_REPOS": " ".join(str(repo.id) for repo in repos if repo.private),
    }


def _cache_key(runner: Runner, directory: RepoDirectory) -> str | None:
    """Only where every job that can take the runner is one private repo's own code."""
    repo = directory.repos.get(runner.target.id) if runner.target.scope == "repo" else None
    trusted = repo is not None and repo.private and not runner.spec.trust.allow_forks
    return f"repo-{runner.target.id}" if trusted and runner.kind is Kind.EPHEMERAL else None
