import asyncio
import os
from types import SimpleNamespace

import aiohttp
import jwt
import pytest

from app.simulator import Simulator
from app.simulator.world import app_key
from tests.support.owned import kill_group


class Clock:
    now = 1_800_000_000.0  # 2027-01-15T08:00:00Z

    def __call__(self):
        return self.now


class Client:
    def __init__(self, sim, http):
        self.sim, self.http = sim, http
        self.token = sim.auth.issue(sim.accounts["acme"].installation)

    def jwt(self, key=None, **claims):
        now = int(self.sim.now())
        usual = {"iss": str(self.sim.app.id), "iat": now - 60, "exp": now + 600}
        return jwt.encode(usual | claims, jwt.Key.load(key or app_key(), "RS256"), "RS256")

    async def __call__(self, path, method="GET", *, auth=None, headers=None, **options):
        as_app = path.startswith("/app") or path.endswith("/installation")
        credential = auth or (self.jwt() if as_app else self.token)
        headers = {"Authorization": f"bearer {credential}"} | (headers or {})
        async with self.http.request(
            method, self.sim.api_url + path, headers=headers, allow_redirects=False, **options
        ) as reply:
            body = await (reply.json() if "json" in reply.content_type else reply.text())
            following = reply.links.get("next", {}).get("url")
            following = following and str(following).removeprefix(self.sim.api_url)
            return SimpleNamespace(
                status=reply.status, headers=reply.headers, body=body, next=following
            )

    async def register(self, name="one", labels=("self-hosted",), target="/repos/acme/web"):
        body = {"name": name, "runner_group_id": 1, "labels": list(labels)}
        return await self(f"{target}/actions/runners/generate-jitconfig", "POST", json=body)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def sim(clock):
    async with Simulator(clock) as sim:
        sim.create_app()
        sim.add_repo("acme/web")
        sim.install("acme")
        yield sim


@pytest.fixture
def repo(sim):
    return sim.repo_names["acme/web"]


@pytest.fixture
def installation(repo):
    return repo.owner.installation


@pytest.fixture
def advance(sim, clock):
    def advance(seconds):
        clock.now += seconds
        sim.tick()

    return advance


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as http:
        yield http


@pytest.fixture
def api(sim, http):
    return Client(sim, http)


@pytest.fixture
async def spawn():
    """Start a program in a process group that ends with the test."""
    processes = []

    async def spawn(program, *arguments, cwd, **env):
        process = await asyncio.create_subprocess_exec(
            cwd / program,
            *arguments,
            cwd=cwd,
            env={"PATH": os.defpath, "RUNNER_ALLOW_RUNASROOT": "1"} | env,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        processes.append(process)
        return process

    yield spawn
    for process in processes:
        kill_group(process)
        await process.communicate()
