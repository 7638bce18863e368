import json
from contextlib import AsyncExitStack

import pytest
import tomlkit

from app.capacity.advisor import Advisor
from app.demand import Demand
from app.settings.live import LiveSettings
from app.store.database import FILE_NAME, Database
from app.store.settings import StoredSettings
from tests.capacity.builders import MONDAY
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

    async def ran(self, *times, wait=5, duration=100, labels=("self-hosted",), name="test"):
        async with self.database.transaction() as connection:
            await connection.executemany(
                "INSERT INTO jobs (repo_id, run_id, name, labels, status, queued_at, started_at, "
                "completed_at) VALUES (1, 7, ?, ?, 'completed', ?, ?, ?)",
                [(name, json.dumps(labels), at, at + wait, at + wait + duration) for at in times],
            )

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
