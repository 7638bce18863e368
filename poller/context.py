"""Holds the state that all of the poller's reads share."""

import math

from app.clock import Clock
from app.demand import Demand
from app.github.budget import Priority
from app.github.client import GitHub
from app.github.pace import TimingGroup
from app.github.reader import RepoReader
from app.model.directory import Repo
from app.model.health import WebhookState
from app.model.membership import reachable
from app.settings.live import LiveSettings
from poller.interest import Interest
from poller.reads import Reads

HINT_INTERVAL = 2.0  # The push times of an installation's repos are read this often, in seconds.
# Hints are read at most this many times in each `idle_interval`, so a longer interval slows them
# too.
_HINTS_PER_SWEEP = 30
# The listing that shows pushes takes at most this part of polling's pace, and its pages are at
# least this many seconds apart.
_LISTING_PACE, _SHORTEST_GAP = 0.4, 0.6


class PollerContext:
    def __init__(
        self, github: GitHub, demand: Demand, live: LiveSettings, clock: Clock, reads: Reads
    ) -> None:
        self.github = github
        self.demand = demand
        self.live = live
        self.clock = clock
        self.reads = reads
        self.listed_repos: dict[int, int] = {}  # This counts each installation's repos, by its id.
        self.pushed_at: dict[int, float] = {}  # The keys are repo ids.
        self._interest = Interest(live.current, demand.repos.directory)

    @property
    def interest(self) -> Interest:
        """Return the same `Interest` object until the settings or the directory change."""
        settings, directory = self.live.current, self.demand.repos.directory
        if self._interest.settings is not settings or self._interest.directory is not directory:
            self._interest = Interest(settings, directory)
        return self._interest

    @property
    def follows_hints(self) -> bool:
        """Tell whether to follow hints. Working webhooks or a quick sweep make them needless."""
        healthy = self.demand.feeds.health.webhooks is WebhookState.HEALTHY
        return not healthy and self.live.current.poll.idle_interval > HINT_INTERVAL

    @property
    def github_now(self) -> float:
        """Return the time by GitHub's clock, which dates runs and pushes."""
        return self.clock.now() + (self.github.clock_skew or 0)

    def page_gap(self, installation_id: int) -> float:
        """Return the seconds between two pages of the repo listing, which is reread for pushes."""
        interval = max(HINT_INTERVAL, self.live.current.poll.idle_interval / _HINTS_PER_SWEEP)
        pace = self.github.budget(installation_id).pace
        affordable = pace.reads_per_second(TimingGroup.REPO_LISTING) * _LISTING_PACE
        return max(interval / self.repo_pages(installation_id), 1 / affordable, _SHORTEST_GAP)

    def repo_pages(self, installation_id: int) -> int:
        size = self.github.repo_page_sizes[installation_id].value
        return math.ceil(self.listed_repos.get(installation_id, 0) / size) or 1

    def repo(self, repo_id: int) -> Repo | None:
        """Return the repo under its present name, if the App can reach it."""
        repo = self.demand.repos.directory.repos.get(repo_id)
        return repo if repo and reachable(self.demand.repos.directory, repo) else None

    def reader(self, repo_id: int, priority: Priority) -> RepoReader | None:
        repo = self.repo(repo_id)
        return self.github.reader(repo, priority) if repo else None
