"""What every kind of chore works with."""

from app.clock import Clock
from app.github.budget import Priority
from app.github.client import GitHub
from app.github.reader import RepoReader
from app.model.membership import reachable
from app.model.roster import Repo
from app.settings.live import LiveSettings
from app.store.demand import DemandStore
from poller.agenda import Agenda
from poller.interest import Interest


class Context:
    def __init__(
        self, github: GitHub, demand: DemandStore, live: LiveSettings, clock: Clock, agenda: Agenda
    ) -> None:
        self.github = github
        self.demand = demand
        self.live = live
        self.clock = clock
        self.agenda = agenda
        self._interest = Interest(live.current, demand.roster)

    @property
    def interest(self) -> Interest:
        """The same object until the settings or the roster change."""
        settings, roster = self.live.current, self.demand.roster
        if self._interest.settings is not settings or self._interest.roster is not roster:
            self._interest = Interest(settings, roster)
        return self._interest

    def repo(self, repo_id: int) -> Repo | None:
        """The repo under its present name, if it is within reach."""
        repo = self.demand.roster.repos.get(repo_id)
        return repo if repo and reachable(self.demand.roster, repo) else None

    def reader(self, repo_id: int, priority: Priority) -> RepoReader | None:
        repo = self.repo(repo_id)
        return self.github.reader(repo, priority) if repo else None
