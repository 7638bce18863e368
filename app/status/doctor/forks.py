"""Checks that a fork's code needs an approval, and what that code can reach. It does no I/O."""

from collections.abc import Iterator, Mapping

from app.model.directory import ForkPolicy, Repo, RepoDirectory
from app.model.problem import CheckResult, Passed, note, warning
from app.model.units import counted
from app.settings import Pool, Settings
from app.settings.hosts import VmHost
from app.status.links import repo_url


def examine(
    settings: Settings, directory: RepoDirectory, policies: Mapping[int, ForkPolicy]
) -> Iterator[CheckResult]:
    for name, pool in settings.pools.items():
        if pool.allow_forks:
            read = {r: policies[r.id] for r in repos_of(pool, directory) if r.id in policies}
            yield from _approval(settings, name, pool, read)
            yield from _isolation(settings, name, pool)


def repos_of(pool: Pool, directory: RepoDirectory) -> list[Repo]:
    """Return the repos whose forks the pool serves."""
    return [
        repo
        for repo in (directory.repos.values() if pool.allow_forks else ())
        if pool.serves(repo.name) and (repo.private or pool.allow_public) and not repo.archived
    ]


def _isolation(settings: Settings, name: str, pool: Pool) -> Iterator[CheckResult]:
    """Say what the code of a public repo's forks can reach, since anybody can write it."""
    hosts = {host: settings.hosts[host] for host in settings.hosts_of(pool) if pool.allow_public}
    for host_name, host in hosts.items():
        topic = f"fork-isolation:{host_name}"
        if not isinstance(host, VmHost):
            headline = f"Strangers' code from forks shares a kernel with host {host_name}."
            fix = 'Give the pool only hosts with `backend = "vm"`, where each job has its own.'
            yield note(f"pool {name}", topic, headline, fix)
        elif host.private_networks:
            headline = f"Strangers' code from forks can reach the network of host {host_name}."
            fix = f"Set `private_networks = false` under [hosts.{host_name}]."
            yield note(f"pool {name}", topic, headline, fix)


def _approval(
    settings: Settings, name: str, pool: Pool, policies: Mapping[Repo, ForkPolicy]
) -> Iterator[CheckResult]:
    check = f"pool {name}"
    weak = {repo: p for repo, p in policies.items() if p.forks_run and not p.approves_all}
    if not weak:
        if policies:
            detail = (
                "A maintainer must approve an outsider's run from a fork. GitHub asks no approval "
                "of organization members in a public repo, or of writers in a private one."
            )
            yield Passed(check, detail)
        return
    repo, policy = next(iter(weak.items()))
    where = repo.name + (f" and {counted(len(weak) - 1, 'other repo')}" if len(weak) > 1 else "")
    if policy.error:
        headline = f"The fork approval policy of {where} cannot be read."
    else:
        headline = (
            f"GitHub lets some outsiders' runs from forks of {where} start without an approval."
        )
    fix = f"Require approval for all outsiders at {repo_url(settings, repo)}/settings/actions"
    cause = f"{policy.error.detail} " if policy.error else ""
    if pool.allow_forks is True:
        detail = f"{cause}This pool serves them all."
        yield note(check, "fork-policy", headline, fix, detail=detail)
    else:
        detail = f"{cause}Forks are refused there."
        yield warning(check, "fork-policy", headline, fix, detail=detail)
