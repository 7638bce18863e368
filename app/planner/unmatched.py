"""Explains the wait of a job that fits none of our pools and runners."""

import difflib
import re
from collections.abc import Mapping
from functools import lru_cache

from app.model.directory import Target
from app.model.labels import Labels, fits, folded, github_hosted, routable
from app.model.reason import Reason, because
from app.model.spec import Lifecycle
from app.planner.result import Cause, Plan, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog, PoolCandidate
from app.planner.routing.supply import Supply
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings.pools import matches

HOSTED_STARTS_WITHIN = 60.0
MAX_UNMATCHED_REPOS = 10
_NONE_OF_OURS = (Cause.LABEL_MISMATCH, Cause.UNSERVED)
# This list only serves to suggest fixes for typos. An image that is missing from it still counts as
# hosted by GitHub.
_HOSTED_IMAGES = (
    *("ubuntu-latest", "ubuntu-slim", "ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04"),
    *("ubuntu-22.04-arm", "ubuntu-24.04-arm", "ubuntu-26.04-arm"),
    *("windows-latest", "windows-2022", "windows-2025", "windows-11-arm"),
    *("macos-latest", "macos-14", "macos-15", "macos-26"),
)
_WELL_FORMED = re.compile(
    r"(ubuntu-(latest|slim|\d[02468]\.04)|windows-(latest|11|20\d\d)|macos-(latest|\d\d))(-.+)?"
)


def unmatched_targets(plan: Plan, snapshot: Snapshot) -> set[Target]:
    """Return the targets where an unmatched job may be waiting for somebody else's runner.

    Only a few repos are returned, since listing their runners uses the API quota.
    """
    unmatched = {id for id, wait in plan.waits.items() if wait.cause in _NONE_OF_OURS}
    repo_ids = sorted({job.repo_id for job in snapshot.jobs if job.id in unmatched})
    repos = filter(None, map(snapshot.directory.repos.get, repo_ids[:MAX_UNMATCHED_REPOS]))
    return {target for repo in repos for target in repo.targets}


def why_unmatched(
    group: JobGroup, supply: Supply, catalog: Catalog, snapshot: Snapshot, timers: Timers
) -> Wait:
    repo = group.repo.name
    if not routable(group.labels):
        reason = because("label-expression") if group.labels else because("no-label")
        return Wait(Cause.UNROUTABLE, reason)
    if snapshot.foreign_runners and (foreign := _foreign(group, snapshot)):
        return foreign
    if github_hosted(group.labels):
        return _hosted(group.labels[0], snapshot.queued_at(group.jobs[0]), timers)
    if candidates := catalog.fitting(group.labels):
        return Wait(Cause.UNSERVED, _left_out(repo, candidates[0]))
    nearby = {labels: ("pool", pool) for labels, pool in catalog.labels_for_repo(repo).items()}
    adopted = (runner for runner in supply.around(group.repo) if runner.kind is Lifecycle.ADOPTED)
    nearby |= {runner.labels: ("runner", runner.name) for runner in adopted}
    if not nearby:
        return Wait(Cause.UNSERVED, because("no-pool", repo=repo))
    return Wait(Cause.LABEL_MISMATCH, _mismatch(group.labels, nearby))


def _left_out(repo: str, candidate: PoolCandidate) -> Reason:
    for entry in candidate.pool.repos:
        if entry.startswith("!") and matches((entry[1:],), repo):
            return because("repo-excluded", pool=candidate.name, repo=repo, entry=entry)
    return because("repo-not-in-pool", pool=candidate.name, repo=repo)


def _foreign(group: JobGroup, snapshot: Snapshot) -> Wait | None:
    near = (r for target in group.repo.targets for r in snapshot.foreign_runners.get(target, ()))
    fitting = [runner for runner in near if fits(group.labels, runner.labels)]
    if not fitting:
        return None
    runner = max(fitting, key=lambda runner: (runner.online, not runner.busy))
    if not runner.online:
        return Wait(Cause.RUNNER_DOWN, because("foreign-offline", runner=runner.name))
    if runner.busy:
        return Wait(Cause.POOL_LIMIT, because("foreign-busy", runner=runner.name))
    return Wait(Cause.STARTING, because("foreign-idle", runner=runner.name))


def _hosted(label: str, queued_at: float, timers: Timers) -> Wait:
    """Explain the wait of a job for GitHub's own runners.

    An odd label may be a new image or a larger runner, so it is called a typo only after a while.
    """
    odd = not _WELL_FORMED.fullmatch(label.casefold())
    guess = _similar(label, (_HOSTED_IMAGES,)) if odd else None
    if guess and timers.passed(queued_at + HOSTED_STARTS_WITHIN):
        return Wait(Cause.LABEL_MISMATCH, because("image-misspelt", label=label, guess=guess))
    return Wait(Cause.GITHUB_HOSTED, because("github-hosted"))


def _mismatch(labels: Labels, nearby: Mapping[Labels, tuple[str, str]]) -> Reason:
    wanted = folded(labels)
    nearest = min(nearby, key=lambda given: len(wanted - folded(given)))
    missing = tuple(label for label in labels if label.casefold() not in folded(nearest))
    kind, name = nearby[nearest]
    reason = because("labels-missing", kind=kind, name=name, missing=missing)
    guess = _similar(missing[0], tuple(nearby))
    return because("label-misspelt", parts=(reason,), guess=guess) if guess else reason


@lru_cache(maxsize=1024)
def _similar(label: str, label_sets: tuple[Labels, ...]) -> str | None:
    known = {given.casefold(): given for labels in label_sets for given in labels}
    if label.casefold() in known:
        return None
    close = difflib.get_close_matches(label.casefold(), known, n=1, cutoff=0.7)
    return known[close[0]] if close else None
