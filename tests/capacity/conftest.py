import json
from contextlib import AsyncExitStack

import pytest
import tomlkit

from app.capacity import advisor
from app.capacity.advisor import Advisor
from app.capacity.analysis import HistoryAnalysis
from app.capacity.child import ChildFailed
from app.capacity.whatif import service
from app.capacity.whatif.sources import NothingToReplay
from app.demand import Demand
from app.settings.live import LiveSettings
from app.store.database import Database
from app.store.file import FILE_NAME
from app.store.settings import StoredSettings
from tests.capacity.builders import MONDAY
from tests.support.browser import browser, page  # noqa: F401
from tests.support.cli import Cli
from tests.support.clock import VirtualClock


class Site:
    """A config file and a database with the repo acme/app, and no daemon."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "stablehand.toml"
        self.cli = Cli(self.config)
        self.clock = VirtualClock(MONDAY)
        host = {"root": "runners", "trust_jobs": True, "ceiling": 1}
        config = {"state_dir": "state", "hosts": {"local": host}, "pools": {"ci": {}}}
        self.config.write_text(tomlkit.dumps(config))

    async def open(self, exits):
        (self.folder / "state").mkdir()
        self.database = await exits.enter_async_context(
            Database.open(self.folder / "state" / FILE_NAME)
        )
        await self.database.write("INSERT INTO repos VALUES (1, 'acme/app', 9, 1, 0, 1)")
        self.demand = await Demand.open(self.database, self.clock)
        self.settings = LiveSettings(self.config, {})
        await self.settings.attach(StoredSettings(self.database))

    def advisor(self):
        return Advisor(self.database, self.demand, self.settings, self.clock)

    async def ran(self, *times, wait=5, duration=100, labels=("self-hosted",), **columns):
        """Returns the jobs' ids."""
        job = {"repo_id": 1, "run_id": 7, "name": "test", "conclusion": "success", **columns}
        job |= {"labels": json.dumps(labels), "status": "completed"}
        sql = (
            f"INSERT INTO jobs (queued_at, started_at, completed_at, {', '.join(job)}) "
            f"VALUES (?, ?, ?{', ?' * len(job)})"
        )
        rows = [(at, at + wait, at + wait + duration, *job.values()) for at in times]
        async with self.database.transaction() as connection:
            return [(await connection.execute(sql, row)).lastrowid for row in rows]

    async def has_runner(self, name, created_at, kind="adopted"):
        await self.database.write(
            "INSERT INTO runners (key, name, kind, host, scope, target_id, labels, state, "
            "created_at, state_since, draining, leaving, record) "
            "VALUES (?, ?, ?, 'local', 'repo', 1, '[\"self-hosted\"]', 'idle', ?, 0, 0, 0, '')",
            [name, name, kind, created_at],
        )


@pytest.fixture
def bare(tmp_path):
    """Before the daemon has ever run."""
    return Site(tmp_path)


@pytest.fixture
async def site(bare):
    async with AsyncExitStack() as exits:
        await bare.open(exits)
        yield bare


@pytest.fixture
def analyses(monkeypatch):
    """Does a child's work in this process, to spare its start, and lists the analyses."""
    made = []

    async def here(work, progress=lambda _: None):
        if isinstance(work, HistoryAnalysis):
            made.append(work)
        try:
            return work(progress)
        except NothingToReplay as error:
            raise ChildFailed(error) from None

    monkeypatch.setattr(advisor, "in_child", here)
    monkeypatch.setattr(service, "in_child", here)
    return made
