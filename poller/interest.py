"""Tells which repos and jobs a pool could serve.

The answer only decides what is polled, so it errs towards yes.
"""

from app.model.directory import RepoDirectory
from app.model.job import Job
from app.model.labels import Labels, fits, github_hosted
from app.model.membership import reachable
from app.settings import Pool, Settings

_ANY_PLATFORM = ("self-hosted", "Linux", "macOS", "X64", "ARM64", "ARM")


class Interest:
    def __init__(self, settings: Settings, directory: RepoDirectory) -> None:
        self.settings = settings
        self.directory = directory
        self._pools = [(pool, _labels_of(pool, settings)) for pool in settings.pools.values()]
        # Hand-registered runners can serve any repo, and without pools we are only observing.
        self._everything = not settings.pools or any(
            host.adopted_dirs for host in settings.hosts.values()
        )
        self.repo_ids = {
            repo.id
            for repo in directory.repos.values()
            if reachable(directory, repo)
            and (self._everything or any(pool.serves(repo.name) for pool, _ in self._pools))
        }
        with_forks = [pool for pool, _ in self._pools if pool.allow_forks]
        self.fork_repo_ids = {
            id
            for id in self.repo_ids
            if any(pool.serves(directory.repos[id].name) for pool in with_forks)
        }

    def could_serve(self, job: Job) -> bool:
        if self._everything and not github_hosted(job.labels):
            return True
        return bool(self._pools_for(job))

    def needs_run(self, job: Job) -> bool:
        """Tell whether the job's run must be known before the job can be launched or ranked."""
        ranked = any(rule.needs_run for rule in self.settings.priorities)
        pools = self._pools_for(job)
        return any(ranked or pool.allow_forks is not True or pool.events for pool in pools)

    def _pools_for(self, job: Job) -> list[Pool]:
        if job.repo_id not in self.repo_ids:
            return []
        name = self.directory.repos[job.repo_id].name
        return [
            pool for pool, labels in self._pools if fits(job.labels, labels) and pool.serves(name)
        ]


def _labels_of(pool: Pool, settings: Settings) -> Labels:
    hosts = (label for host in settings.hosts_of(pool) for label in settings.hosts[host].labels)
    return (*(_ANY_PLATFORM if pool.default_labels else ()), *pool.labels, *hosts)
