"""What a runner is started with: its environment, the guard's rules, and its tool cache. Pure."""

from app.backends.base import LaunchSpec
from app.model.directory import RepoDirectory
from app.model.runner import Runner
from app.settings import Pool, ProcessHost, Settings


def launch_spec(
    runner: Runner, pool: Pool, settings: Settings, directory: RepoDirectory
) -> LaunchSpec:
    host = settings.hosts[runner.host]
    env = {**host.env, **pool.env, **_guard_rules(runner, pool, directory)}
    if isinstance(host, ProcessHost):
        env["STABLEHAND_ADMISSION_DIR"] = str(settings.admission_dir)
    return LaunchSpec(runner.name, env, cache_key=_cache_key(runner, pool, directory))


def _guard_rules(runner: Runner, pool: Pool, directory: RepoDirectory) -> dict[str, str]:
    repos = directory.repos_of(runner.target)
    return {
        "STABLEHAND_GUARD_REPOS": " ".join(pool.repos),
        "STABLEHAND_GUARD_EVENTS": " ".join(pool.events or ["*"]),
        "STABLEHAND_GUARD_PUBLIC": "allow" if pool.allow_public else "refuse",
        "STABLEHAND_GUARD_FORKS": "allow" if pool.allow_forks else "refuse",
        "STABLEHAND_GUARD_PRIVATE_REPOS": " ".join(str(repo.id) for repo in repos if repo.private),
    }


def _cache_key(runner: Runner, pool: Pool, directory: RepoDirectory) -> str | None:
    """Only where every job that can take the runner is one private repo's own code."""
    repo = directory.repos.get(runner.target.id) if runner.target.scope == "repo" else None
    trusted = repo is not None and repo.private and not pool.allow_forks
    return f"repo-{runner.target.id}" if trusted and not pool.persistent else None
