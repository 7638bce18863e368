"""Decides whether a pool may serve a job, by trust rules, permissions and runner groups."""

from collections.abc import Sequence
from enum import StrEnum

from app.model.directory import (
    RUNNER_PERMISSION,
    Installation,
    Repo,
    RepoDirectory,
    RunnerGroup,
    Target,
)
from app.model.job import Job, Run
from app.model.labels import Labels
from app.model.reason import Reason, because
from app.planner.renames import excluded_ids
from app.planner.result import Cause, Wait
from app.planner.routing.matching import Catalog, PoolCandidate
from app.planner.snapshot import Snapshot
from app.settings import Pool, Settings

_SKIP_APPROVAL = ("pull_request_target", "workflow_run")
# GitHub's settings page words the option like this. The key is whether the repo is private.
_APPROVAL_OPTION = {
    False: "Require approval for all external contributors",
    True: "Require approval for fork pull request workflows",
}


class ForkRefusal(StrEnum):
    """The codes of the reasons for which a pool refuses a job that is known to come from a fork."""

    NOT_ALLOWED = "fork"
    SKIPS_APPROVAL = "fork-skips-approval"
    POLICY_UNREADABLE = "fork-policy-unreadable"
    POLICY_WEAK = "fork-policy-weak"


class NoAccess(StrEnum):
    """The codes of the reasons for which GitHub would not let a pool register a runner."""

    SUSPENDED = "suspended"
    LACKS_PERMISSION = "lacks-permission"
    GROUP_UNREAD = "group-unread"


class Router:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.catalog = Catalog(settings, snapshot.hosts)
        self._snapshot = snapshot
        self._github_url = settings.github.url
        self._excluded = {
            name: excluded_ids(pool.repos, snapshot.directory)
            for name, pool in settings.pools.items()
        }
        self._blockers: dict[tuple[str, int | None], Wait | None] = {}
        self._strays: dict[object, Repo | None] = {}

    def deciding_branch(self, job: Job) -> str | None:
        """Return a job's branch, if the branch can decide which pools serve the job."""
        return (
            job.branch if any(c.pool.branches for c in self.catalog.fitting(job.labels)) else None
        )

    def candidates(
        self, repo: Repo, labels: Labels, run: Run | None, branch: str | None
    ) -> tuple[Sequence[PoolCandidate], Wait | None]:
        """Return the pools that may serve a job, best first, and the first refusal of any other."""
        allowed, refusal = [], None
        for candidate in self.catalog.fitting(labels):
            if not candidate.pool.serves(repo.name):
                continue
            if blocker := self.repo_blocker(candidate, repo) or self._run_blocker(
                candidate, repo, run, branch
            ):
                refusal = refusal or blocker
            else:
                allowed.append(candidate)
        return allowed, refusal

    def repo_blocker(self, candidate: PoolCandidate, repo: Repo) -> Wait | None:
        """Say why a pool whose `repos` name this repo still cannot serve it."""
        name = candidate.name
        if not repo.private and not candidate.pool.allow_public:
            return Wait(Cause.REFUSED, because("public-repo", repo=repo.name, pool=name), name)
        if repo.id in self._excluded[name]:
            return Wait(
                Cause.UNSERVED, because("renamed-exclusion", repo=repo.name, pool=name), name
            )
        key = (name, repo.installation_id)
        if key not in self._blockers:
            installation = self._snapshot.directory.installation_of(repo)
            blocker = _installation_blocker(candidate, installation)
            self._blockers[key] = blocker or self._group_blocker(candidate, repo)
        blocker = self._blockers[key]
        return blocker or (self._outside_group(candidate, repo) if candidate.org else None)

    def _run_blocker(
        self, candidate: PoolCandidate, repo: Repo, run: Run | None, branch: str | None
    ) -> Wait | None:
        name, pool = candidate.name, candidate.pool
        if run is None:
            anything_goes = pool.allow_forks is True and pool.events is None
            return None if anything_goes else Wait(Cause.UNKNOWN, because("run-unread"), name)
        if refusal := _branch_refusal(candidate, run, branch):
            return Wait(Cause.REFUSED, refusal, name)
        if run.from_fork and (blocker := self._fork_blocker(candidate, repo, run)):
            return blocker
        if pool.events is not None and run.event not in pool.events:
            reason = because("event-not-served", pool=name, event=run.event, events=pool.events)
            return Wait(Cause.REFUSED, reason, name)
        return None

    def _fork_blocker(self, candidate: PoolCandidate, repo: Repo, run: Run) -> Wait | None:
        name, policy = candidate.name, self._snapshot.fork_policies.get(repo.id)
        link = f"{self._github_url}/{repo.name}/settings/actions"
        if candidate.pool.allow_forks is True:
            return None
        if run.origin_unknown:
            reason = because("origin-unknown", pool=name)
        elif not candidate.pool.allow_forks:
            reason = because(ForkRefusal.NOT_ALLOWED, pool=name)
        elif run.event in _SKIP_APPROVAL:
            reason = because(ForkRefusal.SKIPS_APPROVAL, pool=name, event=run.event)
        elif policy is None:
            return Wait(Cause.UNKNOWN, because("fork-policy-unread", repo=repo.name), name)
        elif policy.approves_all:
            return None
        elif policy.error:
            error = policy.error.detail
            reason = because(ForkRefusal.POLICY_UNREADABLE, repo=repo.name, error=error, link=link)
        else:
            option = _APPROVAL_OPTION[repo.private]
            reason = because(
                ForkRefusal.POLICY_WEAK, pool=name, repo=repo.name, option=option, link=link
            )
        return Wait(Cause.REFUSED, reason, name)

    def _group(self, candidate: PoolCandidate, repo: Repo) -> RunnerGroup | Reason | None:
        return self._snapshot.runner_groups.get((candidate.name, repo.installation_id or 0))

    def _group_blocker(self, candidate: PoolCandidate, repo: Repo) -> Wait | None:
        if not candidate.org:
            return None
        group, name = self._group(candidate, repo), candidate.name
        if group is None:
            return Wait(Cause.UNKNOWN, because(NoAccess.GROUP_UNREAD, pool=name), name)
        if isinstance(group, Reason):
            return Wait(Cause.LAUNCH_FAILING, group, name)
        pool = candidate.pool
        key = (repo.installation_id, group, pool.repos, pool.allow_public)
        if key not in self._strays:
            self._strays[key] = _stray(pool, group, repo.target("org"), self._snapshot.directory)
        if (stray := self._strays[key]) is None:
            return None
        setting = "allow_public" if pool.serves(stray.name) else "repos"
        reason = because(
            "group-too-wide", group=group.name, repo=stray.name, pool=name, setting=setting
        )
        return Wait(Cause.REFUSED, reason, name)

    def _outside_group(self, candidate: PoolCandidate, repo: Repo) -> Wait | None:
        group = self._group(candidate, repo)
        if not isinstance(group, RunnerGroup) or group.admits(repo):
            return None
        if repo.private:
            reason = because("group-excludes-repo", group=group.name, repo=repo.name)
        else:
            reason = because("group-excludes-public", group=group.name, repo=repo.name)
        return Wait(Cause.REFUSED, reason, candidate.name)


def group_of(name: str, pool: Pool, groups: list[RunnerGroup]) -> RunnerGroup | Reason:
    """Find a pool's runner group, or say why it has none. The default group is listed first."""
    if not groups:
        return because("no-group")
    wanted = pool.runner_group or ""
    found = next((g for g in groups if wanted.casefold() in ("", g.name.casefold())), None)
    known = tuple(group.name for group in groups)
    return found or because("no-such-group", pool=name, group=wanted, known=known)


def _branch_refusal(candidate: PoolCandidate, run: Run, branch: str | None) -> Reason | None:
    """Say why a pool's `branches` refuse a run. `judge_ref` in hooks/guard.sh must agree."""
    name, pool = candidate.name, candidate.pool
    if pool.branches is None:
        return None
    if run.origin_unknown:
        return because("origin-unknown", pool=name)
    if run.from_fork:
        return because("branch-of-fork", pool=name)
    if run.event.startswith("pull_request"):
        return because("branch-of-pull-request", pool=name)
    if not branch:
        return because("no-branch", pool=name, branches=pool.branches)
    if not pool.serves_branch(branch):
        return because("branch-not-served", pool=name, branch=branch, branches=pool.branches)
    return None


def _installation_blocker(
    candidate: PoolCandidate, installation: Installation | None
) -> Wait | None:
    permission = RUNNER_PERMISSION[candidate.pool.scope]
    if installation is None:
        return Wait(Cause.UNKNOWN, because("not-installed"), candidate.name)
    if installation.suspended:
        reason = because(NoAccess.SUSPENDED, account=installation.account)
    elif candidate.org and not installation.is_org:
        reason = because("personal-account", account=installation.account)
    elif not installation.may(permission, "write"):
        reason = because(
            NoAccess.LACKS_PERMISSION, account=installation.account, permission=permission
        )
    else:
        return None
    return Wait(Cause.UNSERVED, reason, candidate.name)


def _stray(pool: Pool, group: RunnerGroup, org: Target, directory: RepoDirectory) -> Repo | None:
    """Find a repo that the pool does not serve, and that the group lets take its runners."""
    owner = directory.name_of(org).casefold()
    if pool.repos in (("*",), (f"{owner}/*",)) and (pool.allow_public or not group.allows_public):
        return None
    if group.repo_ids is None:
        repos = directory.repos_of(org)
    else:
        repos = [directory.repos[id] for id in sorted(group.repo_ids) if id in directory.repos]
    for repo in repos:
        wanted = pool.serves(repo.name) and (repo.private or pool.allow_public)
        if not (wanted or repo.archived) and repo.installation_id == org.id and group.admits(repo):
            return repo
    return None
