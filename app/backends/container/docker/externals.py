"""Keeps a volume for each runner image, with that image's `externals` led to the download cache.

Wrapping Node inside each container would copy its binaries at every launch. So runners share the
volume, and mount it read-only.
"""

import contextlib
import json
import logging
import math
import time
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext
from app.backends.container.docker import configs
from app.backends.container.docker.archives import launch_archive
from app.backends.container.docker.engine import SLOW, Engine
from app.backends.container.docker.one_off import OneOff
from app.backends.container.launch import HOST_LABEL, INSTALL_LABEL, object_name
from app.backends.downloads import SCRIPTS, SCRIPTS_VERSION
from app.backends.output import SENTENCE_CHARACTERS, plain
from app.model.spec import digest
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import DockerHost

log = logging.getLogger(__name__)

RETRY_AFTER = 600.0
TIMEOUT = 300.0


class ExternalsVolumes:
    def __init__(self, context: BackendContext, engine: Engine, public: Path) -> None:
        # This maps each whole volume to the id of its image, whose containers reach the cache.
        self.ready: dict[str, str] = {}
        # This maps a volume to the reason why it cannot be used, and to the time of the next try.
        self._failures: dict[str, tuple[str, float]] = {}
        self._context = context
        self._engine = engine
        self._public = public
        self._prefix = object_name(context, "externals")
        self._wrapper = OneOff(engine, self._prefix)

    @property
    def failures(self) -> list[str]:
        return [reason for reason, _ in self._failures.values()]

    def name_for(self, image_id: str) -> str:
        return f"{self._prefix}-{digest((image_id, SCRIPTS_VERSION))}"

    def reject(self, volume: str, reason: str) -> None:
        if volume not in self._failures:
            log.info("Runners of host %s get no download cache: %s", self._context.host, reason)
        self.ready.pop(volume, None)
        self._failures[volume] = reason, time.monotonic() + RETRY_AFTER

    async def keep_for(self, images: dict[str, str]) -> None:
        """Make the volumes of `images`, which maps ids to names, and delete all the others."""
        wanted = {self.name_for(image_id): image_id for image_id in images}
        listed = await self._listed()
        # Somebody may have pruned a volume.
        self.ready = {name: wanted[name] for name in wanted if name in listed & self.ready.keys()}
        self._failures = {name: each for name, each in self._failures.items() if name in wanted}
        for volume, image_id in wanted.items():
            is_due = time.monotonic() >= self._failures.get(volume, ("", -math.inf))[1]
            if is_due and volume not in self.ready:
                try:
                    await self._make(volume, image_id)
                except BackendError as error:
                    self.reject(volume, f"with the image {images[image_id]}, {error}")
                    listed.add(volume)
                else:
                    self.ready[volume] = image_id
                    self._failures.pop(volume, None)
                self._context.changed()
        if unused := listed - self.ready.keys():
            await self._wrapper.remove()
        for volume in unused:
            await self._delete(volume)

    async def purge(self) -> None:
        await self.keep_for({})
        if left := await self._listed():
            raise BackendError(f"the engine will not delete the volume {min(left)}")

    async def _make(self, volume: str, image_id: str) -> None:
        if (await self._engine.facts()).is_podman:
            # Podman would create a mount's missing folder, but it refuses a volume of that folder.
            trial = f"{self._prefix}-trial"
            await self._create(trial, type="bind", o="bind", device=str(self._public))
            await self._delete(trial)
        await self._create(volume)
        host = cast("DockerHost", self._context.config.host)
        config = configs.wrapper_config(host, image_id, volume, self._public)
        result = await self._wrapper.run(config, TIMEOUT, launch_archive(SCRIPTS))
        code, output = result or (1, f"`externals` was not copied within {TIMEOUT:.0f} s")
        if code:
            last_line = plain(output).strip().rpartition("\n")[2][:SENTENCE_CHARACTERS]
            raise BackendError(last_line or f"the copy of `externals` exited with {code}")

    async def _create(self, volume: str, **options: str) -> None:
        labels = {INSTALL_LABEL: self._context.install_id, HOST_LABEL: self._context.host}
        wanted = {"Name": volume, "Labels": labels, "DriverOpts": options}
        async with self._engine.request("POST", "volumes/create", SLOW, json=wanted):
            pass

    async def _delete(self, volume: str) -> None:
        with contextlib.suppress(BackendError):  # The engine refuses while a runner uses it.
            async with self._engine.request("DELETE", f"volumes/{volume}", SLOW):
                pass

    async def _listed(self) -> set[str]:
        """List by name, since an engine makes a missing volume again without its labels."""
        query = {"filters": json.dumps({"name": [self._prefix]})}
        async with self._engine.request("GET", "volumes", params=query) as reply:
            names = (each["Name"] for each in (await reply.json())["Volumes"] or [])
            return {name for name in names if name.startswith(self._prefix)}
