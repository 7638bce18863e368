"""Tries an image's listener in a container of its own, before any runner depends on it."""

import asyncio
import math
import time
from typing import cast

from app.backends.base import BackendContext
from app.backends.container.docker import configs
from app.backends.container.docker.engine import Engine
from app.backends.container.docker.one_off import OneOff
from app.backends.container.launch import object_name
from app.backends.output import start_failure
from app.model.spec import Build
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import DockerHost

RETRY_AFTER = 300.0
TIMEOUT = 10.0


class ImageTrials:
    def __init__(self, context: BackendContext, engine: Engine) -> None:
        self._context = context
        self.container = OneOff(engine, object_name(context, "listener trial"))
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

    async def _try(self, image_id: str) -> str | None:
        host = cast("DockerHost", self._context.config.host).model_copy(update={"dind": False})
        config = configs.runner_config(host, Build(), image_id, host.env) | {"Cmd": ["--version"]}
        try:
            result = await self.container.run(config, TIMEOUT)
        except BackendError as error:
            return str(error)
        if result is None:
            return f"its listener did not answer within {TIMEOUT:.0f} s"
        code, output = result
        return start_failure(output, code) if code else None
