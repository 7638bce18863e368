"""Builds what a runner is started with: its environment, the guard's rules and its cache keys."""

from collections import defaultdict

from app.model.directory import RepoDirectory, RunnerGroup
from app.model.instance import LaunchSpec
from app.model.runner import Runner
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.renames import excluded_ids, included_ids
from app.settings import Settings
from app.settings.hosts import THIS_MACHINE
from app.settings.pools import matches, ref_patterns

_RULES = {True: "allow", False: "refuse", "approved": "approved"}


def launch_spec(
    runner: Runner, settings: Settings, directory: RepoDirectory, group: RunnerGroup | None = None
) -> LaunchSpec:
    """Build a launch spec. The trust rules come from the runner's spec, not today's settings."""
    name, spec = runner.pool or "", runner.spec
    host, pool = settings.hosts[runner.host], settings.pools[name]
    env = {**host.env, **pool.env, **_guard_rules(spec, directory)}
    if host.runs_job_hooks:
        env["STABLEHAND_ADMISSION_DIR"] = str(settings.admission_dir(host.ssh or THIS_MACHINE))
        if pool.cpus:
            env["STABLEHAND_POOL_MILLICPUS"] = f"{pool.cpus * 1000:.0f}"
        if pool.memory:
            env["STABLEHAND_POOL_MEGABYTES"] = f"{pool.memory / 10**6:.0f}"
    return LaunchSpec(
        runner.name,
        env,
        files={"repos": _repo_list(spec, directory, group)},
        build=spec.build,
        cache_key=cache_key(name, spec, directory),
        workspace_key=_repo_key(name, spec),
    )


def cache_key(pool: str, spec: RunnerSpec, directory: RepoDirectory) -> str | None:
    """Return a cache key only for an ephemeral runner that runs one private repo's own code."""
    repo = directory.repos.get(spec.target.id) if spec.target.scope == "repo" else None
    trusted = repo is not None and repo.private and not spec.trust.allow_forks
    return _repo_key(pool, spec) if trusted and spec.kind is Lifecycle.EPHEMERAL else None


def _repo_key(pool: str, spec: RunnerSpec) -> str | None:
    return f"{pool}/{spec.target.id}" if spec.target.scope == "repo" else None


def _guard_rules(spec: RunnerSpec, directory: RepoDirectory) -> dict[str, str]:
    """Return the guard's environment variables, which hooks/guard.sh describes."""
    trust = spec.trust
    return {
        "STABLEHAND_GUARD_REPOS": " ".join(_patterns(spec, directory)),
        "STABLEHAND_GUARD_SELECTED": "1" if trust.selected_repos_hash else "",
        "STABLEHAND_GUARD_EVENTS": " ".join(trust.events or ["*"]),
        "STABLEHAND_GUARD_REFS": " ".join(ref_patterns(trust.branches or ())),
        "STABLEHAND_GUARD_PUBLIC": _RULES[trust.allow_public],
        "STABLEHAND_GUARD_FORKS": _RULES[trust.allow_forks],
    }


def _patterns(spec: RunnerSpec, directory: RepoDirectory) -> list[str]:
    """Return the patterns by which the guard judges repos that are created or renamed later.

    GitHub gives a runner only the jobs of its own repo or organization. The owner's name is
    therefore replaced by `*`, so that renaming the owner breaks nothing.
    """
    owner = directory.name_of(spec.target).partition("/")[0]
    patterns = []
    for entry in spec.trust.repos:
        sign = "!" if entry.startswith("!") else ""
        written, _, name = entry.removeprefix("!").partition("/")
        patterns.append(f"{sign}*/{name or '*'}" if matches((written,), owner) else entry)
    return patterns


def _repo_list(spec: RunnerSpec, directory: RepoDirectory, group: RunnerGroup | None) -> str:
    trust = spec.trust
    included, excluded = included_ids(trust.repos, directory), excluded_ids(trust.repos, directory)
    exclusions = tuple(entry[1:] for entry in trust.repos if entry.startswith("!"))
    words: dict[int | str, list[str]] = defaultdict(list)
    for repo in directory.repos_of(spec.target):
        if spec.target.scope == "repo":
            words[repo.id].append("served")
        elif repo.id in excluded or (exclusions and matches(exclusions, repo.name)):
            words[repo.id].append("excluded")
        elif repo.id in included or matches(trust.repos, repo.name):
            words[repo.id].append("served")
        if trust.selected_repos_hash:
            words[repo.id].append("installed")
        if repo.private:
            words[repo.id].append("private")
    for repo_id in trust.approved_repos:
        words[repo_id].append("approved")
    if group and not group.allows_public:
        words["*"].append("private")  # The wildcard also covers repos that do not exist yet.
    return "".join(f"{repo_id} {' '.join(each)}\n" for repo_id, each in words.items())
