"""Checks which repos each pool can serve.

The checks use the planner's own rules, and do no I/O.
"""

from collections.abc import Iterator

from app.model.directory import Repo, RunnerGroup, Target
from app.model.problem import CheckResult, Passed, Problem, note, severity, warning
from app.model.units import counted
from app.planner.renames import OutdatedLine, outdated_lines
from app.planner.result import Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.routing.trust import NoAccess, Router
from app.planner.snapshot import Snapshot
from app.settings import Pool, Settings
from app.status.doctor import overlaps
from app.status.wording import describe, next_step

# The check of the installation reports the first two reasons, and the third ends by itself.
_SAID_ELSEWHERE = (NoAccess.SUSPENDED, NoAccess.LACKS_PERMISSION, NoAccess.GROUP_UNREAD)


def examine(settings: Settings, snapshot: Snapshot) -> Iterator[CheckResult]:
    if not settings.pools:
        fix = "Add a [pools.NAME] section to the config file."
        yield note("pools", "none", "There is no pool, so no runner is started.", fix)
    elif settings.autoscale != "live":
        headline = f"Autoscale is {settings.autoscale}, so no runner is started."
        yield note("pools", "not-live", headline, "Run `stablehand settings set autoscale live`.")
    if not any(not each.suspended for each in snapshot.directory.installations.values()):
        return
    router = Router(snapshot, settings)
    repos = [r for r in snapshot.directory.repos.values() if r.installation_id and not r.archived]
    outdated = outdated_lines(settings, snapshot.directory)
    for name, candidate in router.catalog.candidates.items():
        served = [repo for repo in repos if candidate.pool.serves(repo.name)]
        renames = [line for line in outdated if line.pool == name]
        yield from _usability(candidate, router, served, renames)
    yield from _wide_groups(settings, snapshot)
    yield from overlaps.examine(router.catalog, repos, snapshot)


def _usability(
    candidate: PoolCandidate, router: Router, repos: list[Repo], renames: list[OutdatedLine]
) -> Iterator[CheckResult]:
    check, pool = f"pool {candidate.name}", candidate.pool
    if pool.max == 0:
        yield note(check, "max", "The pool's `max` is 0.", f"Raise pools.{candidate.name}.max.")
    for line in renames[:1]:  # The next outdated line shows once this one is corrected.
        headline = f"`{line.pattern}` in its `repos` is out of date."
        detail = f"The repo is now called {line.repo.name}."
        fix = f"Write `{line.replacement}` in its place, in pools.{candidate.name}.repos."
        yield warning(check, "renamed", headline, fix, detail=detail)
    renamed = {line.pattern for line in renames}
    if unmatched := [each for each in _unmatched(pool, repos) if each not in renamed]:
        headline = f"The App reaches no repo like {', '.join(unmatched)}."
        fix = f"Give the App access on GitHub, or correct pools.{candidate.name}.repos."
        yield Problem(severity(not repos), check, "repos", headline, fix)
    blockers = {repo: router.repo_blocker(candidate, repo) for repo in repos}
    served = [repo for repo, blocker in blockers.items() if blocker is None]
    if served:
        yield Passed(check, f"The pool can serve {counted(len(served), 'repo')}.")
    # Pools refuse public repos by default, so that is reported only if there is no other repo.
    meant = {
        repo: blocker for repo, blocker in blockers.items() if repo.private or pool.allow_public
    }
    by_topic: dict[str, list[Wait]] = {}
    for repo, blocker in (meant or blockers).items():
        if blocker and blocker.reason.code not in _SAID_ELSEWHERE:
            by_topic.setdefault(f"{blocker.reason.code}:{repo.installation_id}", []).append(blocker)
    for topic, waits in by_topic.items():
        reason, detail = waits[0].reason, f"This keeps out {counted(len(waits), 'repo')}."
        level = severity(not served)
        yield Problem(level, check, topic, describe(reason), next_step(reason), detail=detail)


def _unmatched(pool: Pool, repos: list[Repo]) -> list[str]:
    narrowed = ((pattern, Pool(repos=(pattern,))) for pattern in pool.repos if pattern[0] != "!")
    return [pattern for pattern, one in narrowed if not any(one.serves(r.name) for r in repos)]


def _wide_groups(settings: Settings, snapshot: Snapshot) -> Iterator[CheckResult]:
    """Find runner groups that offer our runners to repos which the App is not installed on."""
    directory = snapshot.directory
    for (pool, id), group in snapshot.runner_groups.items():
        installation, repos = directory.installations.get(id), directory.repos_of(Target("org", id))
        if not (isinstance(group, RunnerGroup) and installation and installation.selected):
            continue
        if not any(settings.pools[pool].serves(repo.name) for repo in repos):
            continue
        if group.repo_ids is None:
            admitted = f"every repo of {installation.account}, but the App has only {len(repos)}"
        elif others := group.repo_ids - {repo.id for repo in repos}:
            admitted = f"{counted(len(others), 'repo')} of {installation.account} without the App"
        else:
            continue
        headline = f"Runner group {group.name} admits {admitted}."
        detail = "A job of another repo can take one of the pool's runners, which fails that job."
        fix = (
            "Limit \"Repository access\" in that group's settings on GitHub to the App's repos, "
            "or install the App on the others."
        )
        yield warning(f"pool {pool}", f"wide-group:{id}", headline, fix, detail=detail)
