"""What every kind of read works with."""

from app.clock import Clock
from app.demand import Demand
from app.github.budget import Priority
from app.github.client import GitHub
from app.github.reader import RepoReader
from app.model.directory import Repo
from app.model.membership import reachable
from app.settings.live import LiveSettings
from poller.interest import Interest
from poller.reads import Reads


class PollerContext:
    def __init__(
        self, github: GitHub, demand: Demand, live: LiveSettings, clock: Clock, reads: Reads
    ) -> None:
        self.github = github
        self.demand = demand
        self.live = live
        self.clock = clock
        self.reads = reads
        self._interest = Interest(live.current, demand.repos.directory)

    @property
    def interest(self) -> Interest:
        """The same object until the settings or the directory change."""
        settings, directory = self.live.current, self.demand.repos.directory
        if self._interest.settings is not settings or self._interest.directory is not directory:
            self._interest = Interest(settings, directory)
        return self._interest

    def repo(self, repo_id: int) -> Repo | None:
        """The repo under its present name, if it is within reach."""
        repo = self.demand.repos.directory.repos.get(repo_id)
        return repo if repo and reachable(self.demand.repos.directory, repo) else None

    def reader(self, repo_id: int, priority: Priority) -> RepoReader | None:
        repo = self.repo(repo_id)
        return self.github.reader(repo, priority) if repo else None
