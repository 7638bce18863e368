"""Keeps GitHub's fork approval policy fresh, for repos that a pool serves with forks allowed."""

from functools import partial

from app.github.budget import Priority
from app.github.errors import GitHubError, RateLimited, Unavailable
from app.model.directory import ForkPolicy
from poller.context import PollerContext
from poller.reads import Read

_INTERVAL, _SECONDS_PER_REPO = 300.0, 6.0
_PROMPT_GAP = 10.0
_OUTLASTS_OUTAGE = 900.0  # After this many seconds without a read, a policy counts as unreadable.


class ForkPolicies:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._repos = context.demand.repos
        self._clock = context.clock

    def follow(self) -> None:
        """Start reading the policies that are needed after a change of settings or repos."""
        wanted = self._context.interest.fork_repo_ids
        for repo_id in self._repos.fork_policies.keys() - wanted:
            self._repos.set_fork_policy(repo_id, None)
        for repo_id in wanted:
            policy = self._repos.fork_policies.get(repo_id)
            if repo_id in self._context.demand.work.by_repo and policy is None:
                self._plan(repo_id, Priority.RECHECK, 0)
            elif policy is None or policy.error:
                self._plan(repo_id, Priority.IDLE, 0)

    def prompt(self, repo_id: int) -> None:
        """Read a repo's policy soon, because a fork's job has been queued."""
        policy = self._repos.fork_policies.get(repo_id)
        due_in = policy.read_at + _PROMPT_GAP - self._clock.now() if policy else 0
        self._plan(repo_id, Priority.RECHECK, min(max(due_in, 0), _PROMPT_GAP))

    def _plan(self, repo_id: int, priority: Priority, delay: float) -> None:
        repo = self._context.repo(repo_id)
        if repo and repo_id in self._context.interest.fork_repo_ids:
            key, work = ("fork policy of repo", repo_id), partial(self._read, repo_id, priority)
            subject = f"the fork policy of {repo.name}"
            read = Read(key, repo.installation_id, priority, work, _INTERVAL, subject)
            self._context.reads.plan(read, delay)

    async def _read(self, repo_id: int, priority: Priority) -> None:
        reader = self._context.reader(repo_id, priority)
        if reader is None or repo_id not in self._context.interest.fork_repo_ids:
            return
        try:
            policy = await reader.fork_policy()
        except (Unavailable, RateLimited) as error:
            known = self._repos.fork_policies.get(repo_id)
            if known is None or known.error or self._clock.now() - known.read_at > _OUTLASTS_OUTAGE:
                self._repos.set_fork_policy(repo_id, self._unreadable(repo_id, error))
            raise
        except GitHubError as error:
            policy = self._unreadable(repo_id, error)
        if self._repos.directory.repos[repo_id].private == reader.repo.private:
            self._repos.set_fork_policy(repo_id, policy)
        repos = len(self._context.interest.fork_repo_ids)
        self._plan(repo_id, Priority.IDLE, max(_INTERVAL, _SECONDS_PER_REPO * repos))

    def _unreadable(self, repo_id: int, error: GitHubError) -> ForkPolicy:
        now, known = self._clock.now(), self._repos.fork_policies.get(repo_id)
        return ForkPolicy(False, now, error=error.report(now, known.error if known else None))
