"""Tries an image's listener in a container of its own, before any runner depends on it."""

import asyncio
import contextlib
import math
import time
from typing import cast

from app.backends.base import BackendContext
from app.backends.container.docker import configs
from app.backends.container.docker.engine import SLOW, Engine, unless_missing
from app.backends.container.launch import object_name
from app.backends.output import start_failure
from app.model.spec import Build
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import DockerHost
from app.tasks import uninterrupted

RETRY_AFTER = 300.0
TIMEOUT = 10.0


class ImageTrials:
    def __init__(self, context: BackendContext, engine: Engine) -> None:
        self._context = context
        self._engine = engine
        self._name = object_name(context, "listener trial")
        self._turn = asyncio.Lock()
        # This maps an image's id to its failure, and to the time at which that result expires.
        self._results: dict[str, tuple[str | None, float]] = {}

    async def failure(self, image_id: str) -> str | None:
        if time.monotonic() >= self._results.get(image_id, (None, -math.inf))[1]:
            async with self._turn:
                if time.monotonic() >= self._results.get(image_id, (None, -math.inf))[1]:
                    cause = await self._try(image_id)
                    until = time.monotonic() + RETRY_AFTER if cause else math.inf
                    self._results[image_id] = cause, until
        return self._results[image_id][0]

    async def remove_container(self) -> None:
        async with self._engine.asking(SLOW) as docker:
            with unless_missing():
                await docker.containers.container(self._name).delete(force=True, v=True)

    async def _try(self, image_id: str) -> str | None:
        host = cast("DockerHost", self._context.config.host).model_copy(update={"dind": False})
        config = configs.runner_config(host, Build(), image_id, host.env) | {"Cmd": ["--version"]}
        await self.remove_container()  # A killed daemon may have left the trial's container.
        try:
            async with self._engine.asking(SLOW) as docker:
                container = await docker.containers.create(config, name=self._name)
                await container.start()
                try:
                    async with asyncio.timeout(TIMEOUT):
                        code = (await container.wait())["StatusCode"]
                except TimeoutError:
                    return f"its listener did not answer within {TIMEOUT:.0f} s"
                output = "".join(await container.log(stdout=True, stderr=True))
            return start_failure(output, code) if code else None
        except BackendError as error:
            return str(error)
        finally:
            with contextlib.suppress(BackendError):
                await uninterrupted(self.remove_container())
