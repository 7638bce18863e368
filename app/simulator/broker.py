"""The service that runner processes talk to. A session is one connection of JSON lines."""

import asyncio
import base64
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from app.simulator.auth import Auth
from app.simulator.faults import Faults
from app.simulator.limits import RateLimits
from app.simulator.model import Json, RefusalError, SimRepo, SimRunner, Target, found
from app.simulator.runners import Runners, groups_of
from app.simulator.world import World

LONGEST_LINE = 2**20


def _packed(value: object) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()


def _credentials(runner: SimRunner) -> Json:
    return {
        ".credentials": {"scheme": "OAuth", "data": {"clientId": runner.credential}},
        ".credentials_rsaparams": {"d": secrets.token_urlsafe(256)},
    }


class Broker:
    def __init__(
        self, world: World, auth: Auth, limits: RateLimits, faults: Faults, runners: Runners
    ) -> None:
        self._world = world
        self._auth = auth
        self._limits = limits
        self._faults = faults
        self._runners = runners
        self.address = ""
        self._connections: dict[asyncio.StreamWriter, asyncio.Task[object] | None] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/{target:.+}/_runners/{action:register|remove}", self._configure)]

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Serve runners during the block. Listeners exit at its end, so none outlives a test."""
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=LONGEST_LINE)
        self.address = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield
        finally:
            server.close()
            for writer in self._connections:
                writer.close()
            await asyncio.gather(*filter(None, self._connections.values()))

    def url_of(self, target: Target) -> str:
        path = target.full_name if isinstance(target, SimRepo) else target.login
        return f"{self._world.web_url}/{path}"

    def jit_config(self, runner: SimRunner, work_folder: str = "_work") -> str:
        settings = self._settings(runner, work_folder) | {"disableUpdate": True}
        as_text = {key[0].upper() + key[1:]: str(value) for key, value in settings.items()}
        files = {".runner": as_text, **_credentials(runner)}
        return _packed({name: _packed(content) for name, content in files.items()})

    def _settings(self, runner: SimRunner, work_folder: str) -> Json:
        return {
            "agentId": runner.id,
            "agentName": runner.name,
            "poolId": runner.group.id,
            "poolName": runner.group.name,
            "serverUrl": self._world.web_url,
            "gitHubUrl": self.url_of(runner.target),
            "workFolder": work_folder,
            "ephemeral": runner.ephemeral,
            "useV2Flow": True,
            "serverUrlV2": self.address,
        }

    async def _configure(self, request: web.Request) -> web.Response:
        name, action = request.match_info["target"].lower(), request.match_info["action"]
        asked = await request.json()
        try:
            target: Target = found(
                self._world.repo_names.get(name) or self._world.accounts.get(name)
            )
            self._auth.check_runner_token(action, target, asked["token"])
            if action == "register":
                return web.json_response(self._register(target, asked))
            if runner := target.runners.get(asked["id"]):
                self._runners.delete(runner)
        except RefusalError as refusal:
            return web.Response(status=refusal.status, text=str(refusal))
        return web.json_response({})

    def _register(self, target: Target, asked: Json) -> Json:
        groups = {group.name.lower(): group for group in groups_of(target).values()}
        if not (group := groups.get(asked["group"].lower())):
            raise RefusalError(404, f"Could not find any runner group named {asked['group']}.")
        self._limits.admit_runner(target)
        for other in list(target.runners.values()):
            if asked["replace"] and other.name.lower() == asked["name"].lower():
                self._runners.remove(other)
        runner = self._runners.register(
            target, asked["name"], asked["labels"], ephemeral=asked["ephemeral"], group=group
        )
        settings = self._settings(runner, asked["work"]) | {"disableUpdate": asked["disableupdate"]}
        settings = {key: value for key, value in settings.items() if value}
        return {".runner": settings, **_credentials(runner)}

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections[writer] = asyncio.current_task()
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                await self._converse(reader, writer)
        finally:
            del self._connections[writer]
            writer.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(message: Json) -> None:
            writer.write(json.dumps(message).encode() + b"\n")

        runners = self._runners
        hello = json.loads(await reader.readuntil())
        runner = runners.made.get(hello["id"])
        if not runner or runner.removed_at is not None or runner.credential != hello["credential"]:
            return send({"type": "unknown"})
        if runner.online:
            return send({"type": "conflict"})
        failure = self._faults.runner_failure()
        send({"type": "welcome", "failure": failure})
        try:
            if failure not in {"crash-at-start", "never-connect"}:
                runners.connect(runner, hello["version"], send)
            while True:
                runners.report(runner, message := json.loads(await reader.readuntil()))
                if message["type"] == "done":
                    send({"type": "recorded"})
        finally:
            if runner.session is send:
                runners.kill(runner)
