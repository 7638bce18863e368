"""The repos that the App can reach, and how well the queue of each is known."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import replace

from app.clock import Clock, Signal
from app.demand.requests import RequestQueue
from app.demand.work import OpenWork
from app.model import membership
from app.model.directory import Certainty, Coverage, ForkPolicy, Repo, RepoDirectory, RunnerGroup
from app.model.merge import Presumed
from app.model.reason import Reason
from app.store.database import Database
from app.store.repos import save_directory


class WatchedRepos:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        directory: RepoDirectory,
        work: OpenWork,
        requests: RequestQueue,
        changed: Signal,
    ) -> None:
        self.directory = directory
        self.coverage: dict[int, Coverage] = {}
        # A repo has an entry if a pool serves its forks and its policy has been read.
        self.fork_policies: dict[int, ForkPolicy] = {}
        # This maps an installation's id to its runner groups, or to why they could not be read.
        self.runner_groups: dict[int, list[RunnerGroup] | Reason] = {}
        self._database = database
        self._clock = clock
        self._work = work
        self._requests = requests
        self._changed = changed
        self._revising = asyncio.Lock()
        self.directory_read = False

    @property
    def complete(self) -> bool:
        """Whether every watched repo was polled in full, so that no queued job is missing."""
        certain = (each.certainty is Certainty.COMPLETE for each in self.coverage.values())
        return self.directory_read and all(certain)

    async def revise(self, change: Callable[[RepoDirectory], RepoDirectory]) -> None:
        """Change the directory, and close the jobs of any repo that the App can no longer reach."""
        async with self._revising:
            old, new = self.directory, change(self.directory)
            if new == old:
                return
            await save_directory(self._database, old, new)
            self.directory = new
            for id in list(self.fork_policies):
                # GitHub has separate fork policies for public and private repos.
                if old.repos[id].private != new.repos[id].private:
                    del self.fork_policies[id]
        self._changed.send()
        self._requests.added.send()
        lost = [
            self._work.jobs[job_id]
            for repo_id, runs in self._work.by_repo.items()
            if _reaches(old, repo_id) and not _reaches(new, repo_id)
            for job_ids in runs.values()
            for job_id in job_ids
        ]
        await self._work.give_up(lost, Presumed.UNREACHABLE, self._clock.monotonic())

    async def mention(self, repo: Repo) -> None:
        """Note how a job or a run described its repo, and ask the poller to confirm any change."""
        if not membership.agrees(self.directory, repo):
            await self.revise(lambda directory: membership.mentioned(directory, repo))
            stored = self.directory.repos[repo.id]
            self._requests.directory(repo.installation_id or stored.installation_id)

    def watch(self, repo_ids: Collection[int], directory_read: bool) -> None:
        if self.coverage.keys() != set(repo_ids) or self.directory_read != directory_read:
            self.coverage = {id: self.coverage.get(id, Coverage()) for id in repo_ids}
            self.directory_read = directory_read
            self._changed.send()

    def cover(self, repo_id: int, coverage: Coverage) -> None:
        """Record how a poll went. An unchanged result in a repo without jobs causes no new plan."""
        if (old := self.coverage.get(repo_id)) is None:
            return
        self.coverage[repo_id] = coverage
        same = (old.certainty, old.problem) == (coverage.certainty, coverage.problem)
        if not same or repo_id in self._work.by_repo:
            self._changed.send()

    def set_fork_policy(self, repo_id: int, policy: ForkPolicy | None) -> None:
        old = self.fork_policies.pop(repo_id, None)
        if policy:
            self.fork_policies[repo_id] = policy
        if not (old and policy and replace(old, read_at=policy.read_at) == policy):
            self._changed.send()


def _reaches(directory: RepoDirectory, repo_id: int) -> bool:
    return repo_id in directory.repos and membership.reachable(directory, directory.repos[repo_id])
