"""The known jobs and repos, which the two feeds (webhooks and polling) keep up to date.

The feeds share this state, and otherwise know nothing of each other.
"""

from dataclasses import dataclass
from typing import Self

from app.clock import Clock, Signal
from app.demand.feeds import FeedHealth
from app.demand.repos import WatchedRepos
from app.demand.requests import RequestQueue
from app.demand.work import OpenWork
from app.store.backfill import Backfills
from app.store.database import Database
from app.store.repos import load_directory


@dataclass(frozen=True)
class Demand:
    work: OpenWork
    repos: WatchedRepos
    requests: RequestQueue
    feeds: FeedHealth
    backfills: Backfills
    changed: Signal

    @classmethod
    async def open(cls, database: Database, clock: Clock) -> Self:
        changed, requests, backfills = Signal(), RequestQueue(clock), Backfills(database)
        work = OpenWork(database, clock, changed)
        directory = await load_directory(database)
        repos = WatchedRepos(database, clock, directory, work, requests, changed)
        feeds = FeedHealth(clock, repos, requests)
        work.on_commit(feeds.count_unannounced)
        work.on_commit(feeds.count_unstarted)
        work.on_commit(requests.follow_up)
        await work.load()
        await backfills.load()
        return cls(work, repos, requests, feeds, backfills, changed)
