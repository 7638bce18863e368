"""Runs a container that belongs to no runner, and removes it afterwards."""

import asyncio
import contextlib

from app.backends.container.docker.archives import unpack
from app.backends.container.docker.configs import Config
from app.backends.container.docker.engine import SLOW, Engine, unless_missing
from app.scaler.hosts.backend import BackendError
from app.tasks import uninterrupted


class OneOff:
    """The container's name never changes, so one that a killed daemon left is found again."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self._name = name
        self._turn = asyncio.Lock()

    async def run(
        self, config: Config, seconds: float, archive: bytes = b""
    ) -> tuple[int, str] | None:
        """Return the container's exit code and output, or None if it ran out of time."""
        async with self._turn:
            return await self._run(config, seconds, archive)

    async def remove(self) -> None:
        async with self._engine.asking(SLOW) as docker:
            with unless_missing():
                await docker.containers.container(self._name).delete(force=True, v=True)

    async def _run(self, config: Config, seconds: float, archive: bytes) -> tuple[int, str] | None:
        await self.remove()
        try:
            async with self._engine.asking(SLOW + seconds) as docker:
                container = await docker.containers.create(config, name=self._name)
                if archive:
                    await unpack(self._engine, container.id, archive)
                await container.start()
                try:
                    async with asyncio.timeout(seconds):
                        code = (await container.wait())["StatusCode"]
                except TimeoutError:
                    return None
                return code, "".join(await container.log(stdout=True, stderr=True))
        finally:
            with contextlib.suppress(BackendError):
                await uninterrupted(self.remove())
