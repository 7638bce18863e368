"""Checks of pools that serve forks: where strangers' code runs, and who approves it. No I/O."""

from collections.abc import Iterator, Mapping

from app.model.directory import ForkPolicy, Repo, RepoDirectory
from app.model.units import counted
from app.settings import Pool, ProcessHost, Settings
from app.status.doctor.finding import Finding
from app.status.links import repo_url


def examine(
    settings: Settings, directory: RepoDirectory, policies: Mapping[int, ForkPolicy]
) -> Iterator[Finding]:
    for name, pool in settings.pools.items():
        if pool.allow_forks:
            yield from _isolation(settings, name, pool)
            read = {r: policies[r.id] for r in repos_of(pool, directory) if r.id in policies}
            yield from _approval(settings, name, pool, read)


def repos_of(pool: Pool, directory: RepoDirectory) -> list[Repo]:
    """Whose forks it serves."""
    return [
        repo
        for repo in (directory.repos.values() if pool.allow_forks else ())
        if pool.serves(repo.name) and (repo.private or pool.allow_public) and not repo.archived
    ]


def _isolation(settings: Settings, name: str, pool: Pool) -> Iterator[Finding]:
    for host_name in settings.hosts_of(pool):
        host = settings.hosts[host_name]
        if not isinstance(host, ProcessHost):
            continue
        if not host.run_as:
            detail = f"Forks' code runs on {host_name} as the daemon's user, who has the App's key."
        elif others := _sharing_the_user(settings, host):
            detail = (
                f"Forks' code runs on {host_name} as {host.run_as}, so it can read and change "
                f"the jobs of {', '.join(others)}."
            )
        else:
            continue
        fix = f"Name in pools.{name}.hosts only Docker hosts, or a host with a `run_as` of its own."
        yield Finding(f"pool {name}", "problem", detail, fix, f"forks:{host_name}")


def _sharing_the_user(settings: Settings, host: ProcessHost) -> list[str]:
    """Pools for trusted code whose jobs run as the same user of the same machine."""
    return [
        f"pool {name}"
        for name, pool in settings.pools.items()
        if not pool.allow_forks
        and any(
            isinstance(other := settings.hosts[each], ProcessHost) and other.run_as == host.run_as
            for each in settings.hosts_of(pool)
        )
    ]


def _approval(
    settings: Settings, name: str, pool: Pool, policies: Mapping[Repo, ForkPolicy]
) -> Iterator[Finding]:
    check = f"pool {name}"
    weak = {repo: p for repo, p in policies.items() if p.forks_run and not p.approves_all}
    if not weak:
        if policies:
            yield Finding(check, "ok", "A maintainer must approve each run from a fork.")
        return
    repo, policy = next(iter(weak.items()))
    where = repo.name + (f" and {counted(len(weak) - 1, 'other repo')}" if len(weak) > 1 else "")
    if policy.error:
        detail = f"The fork approval policy of {where} cannot be read. {policy.error.sentence}"
    else:
        detail = f"GitHub lets some runs from forks of {where} start without an approval."
    fix = f"Require approval for all outsiders at {repo_url(settings, repo)}/settings/actions"
    if pool.allow_forks is True:
        yield Finding(check, "note", f"{detail} This pool serves them all.", fix)
    else:
        yield Finding(check, "warning", f"{detail} Forks are refused there.", fix, "fork-policy")
