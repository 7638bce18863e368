"""Checks of pools that serve forks: where strangers' code runs, and who approves it. No I/O."""

from collections.abc import Iterator, Mapping

from app.model.directory import ForkPolicy, Repo, RepoDirectory
from app.model.units import counted
from app.settings import Pool, Settings
from app.status.doctor.finding import Finding
from app.status.links import repo_url


def examine(
    settings: Settings, directory: RepoDirectory, policies: Mapping[int, ForkPolicy]
) -> Iterator[Finding]:
    for name, pool in settings.pools.items():
        if pool.allow_forks:
            read = {r: policies[r.id] for r in repos_of(pool, directory) if r.id in policies}
            yield from _approval(settings, name, pool, read)


def repos_of(pool: Pool, directory: RepoDirectory) -> list[Repo]:
    """Whose forks it serves."""
    return [
        repo
        for repo in (directory.repos.values() if pool.allow_forks else ())
        if pool.serves(repo.name) and (repo.private or pool.allow_public) and not repo.archived
    ]


def _approval(
    settings: Settings, name: str, pool: Pool, policies: Mapping[Repo, ForkPolicy]
) -> Iterator[Finding]:
    check = f"pool {name}"
    weak = {repo: p for repo, p in policies.items() if p.forks_run and not p.approves_all}
    if not weak:
        if policies:
            detail = (
                "A maintainer must approve an outsider's run from a fork. GitHub asks no approval "
                "of organization members in a public repo, or of writers in a private one."
            )
            yield Finding(check, "ok", detail)
        return
    repo, policy = next(iter(weak.items()))
    where = repo.name + (f" and {counted(len(weak) - 1, 'other repo')}" if len(weak) > 1 else "")
    if policy.error:
        detail = f"The fork approval policy of {where} cannot be read. {policy.error.sentence}"
    else:
        detail = (
            f"GitHub lets some outsiders' runs from forks of {where} start without an approval."
        )
    fix = f"Require approval for all outsiders at {repo_url(settings, repo)}/settings/actions"
    if pool.allow_forks is True:
        yield Finding(check, "note", f"{detail} This pool serves them all.", fix)
    else:
        yield Finding(check, "warning", f"{detail} Forks are refused there.", fix, "fork-policy")
