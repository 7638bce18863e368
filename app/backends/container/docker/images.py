"""Keeps images on the engine ahead of need, and removes only what it pulled there itself."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiodocker import Docker, DockerError

from app.backends.base import BackendContext
from app.backends.container.docker.engine import SLOW, Engine, unless_missing
from app.backends.container.docker.logins import full_name, login_for
from app.backends.container.docker.trial import ImageTrials
from app.backends.container.launch import OFFICIAL_IMAGE, object_name
from app.model.host import RejectedRelease
from app.model.instance import version_key
from app.model.units import size_text
from app.scaler.hosts.backend import BackendError
from app.tasks import uninterrupted

log = logging.getLogger(__name__)

RETRY_AFTER = 30.0  # A missing image is pulled again after this many seconds.
REFRESH_AFTER = 3600.0
STALLED_AFTER = 600.0  # This is long, because Podman reports no progress while it fetches a layer.
_MARKS = "localhost/stablehand/"


class Images:
    """Tracks the images that a host needs. The name None stands for the official image."""

    def __init__(self, context: BackendContext, engine: Engine) -> None:
        self._context = context
        self._engine = engine
        self._images: dict[str | None, Image] = {}
        self.pulling = False  # Nothing is pulled until the scaler asks for it.
        self.version = context.config.host.runner_version
        self._trials = ImageTrials(context, engine)

    @property
    def rejected(self) -> RejectedRelease | None:
        official = self._images.get(None)
        return official.rejected if isinstance(official, OfficialImage) else None

    async def needed(self, runners: tuple[str | None, ...], dind: str | None) -> list["Image"]:
        roles = dict.fromkeys(runners, "runner") | ({dind: "dind"} if dind else {})
        before = self._images
        self._images = {name: self.image(name, role) for name, role in roles.items()}
        images = list(self._images.values())
        for image in before.values():
            if image not in images:
                await image.close()
        for image in images:
            has_version = self.version or not isinstance(image, OfficialImage)
            image.may_pull = self.pulling and bool(has_version)
        return images

    def image(self, name: str | None, role: str = "runner") -> "Image":
        official = f"{OFFICIAL_IMAGE}:{self.version}" if self.version else OFFICIAL_IMAGE
        known = self._images.get(name)
        if known and (name or known.name == official):
            return known
        parts = self._context, self._engine, name or official, self._mark(role), self._in_use
        return Image(*parts) if name else OfficialImage(self._trials, *parts)

    async def purge(self, successor: str | None) -> None:
        """Remove the images that this host pulled, or hand them over to its successor."""
        await self.close()
        await self._trials.container.remove()
        async with self._engine.asking(SLOW) as docker:
            for role in ("runner", "dind"):
                mark = self._mark(role)
                for image in await docker.images.list(filters={"reference": mark}):
                    id, tag = image["Id"], image["Id"][-12:]
                    if successor:
                        await docker.images.tag(id, self._mark(role, successor), tag=tag)
                    else:
                        # Somebody's container still uses the image.
                        with contextlib.suppress(DockerError):
                            await _remove(docker, id, mark)
                    with unless_missing():
                        await docker.images.delete(f"{mark}:{tag}", force=True)

    async def close(self) -> None:
        await self.needed((), None)

    def _mark(self, role: str, host: str | None = None) -> str:
        return f"{_MARKS}{object_name(self._context, role, host)}"

    async def _in_use(self) -> list[str]:
        """Return the images to keep.

        These include a rejected image, or each retry would download it.
        """
        images = list(self._images.values())
        usable = [name for image in images if (name := await image.usable())]
        return [*usable, *(image.name for image in images)]


class Image:
    """Keeps one image fresh.

    A pulled image is also tagged in the repository `mark`, to mark it as ours.
    """

    def __init__(
        self,
        context: BackendContext,
        engine: Engine,
        name: str,
        mark: str,
        in_use: Callable[[], Awaitable[list[str]]],
    ) -> None:
        self.name = name
        self.may_pull = False
        self.progress: str | None = None  # This is the progress of the pull that is under way.
        self.failure: str | None = None  # This says why the last pull failed.
        self._context = context
        self._engine = engine
        self._mark = mark
        self._in_use = in_use
        self._pull: asyncio.Task[None] | None = None
        self._pulled_at = float("-inf")
        self._is_local = False

    async def prepare(self) -> bool:
        """Return whether there is an image to run. Wait for a pull only if there is none yet."""
        if not await self.check() and self._pull:
            await asyncio.wait([self._pull])
        return bool(await self.usable())

    async def check(self) -> str | None:
        """Return the image to run now, and start a pull if one is due."""
        usable = await self.usable()
        age = time.monotonic() - self._pulled_at
        if usable == self.name and not self._is_broken:
            due = age > REFRESH_AFTER and not _never_moves(self.name)
        else:
            due = age > RETRY_AFTER
        if due and self.may_pull and not self.progress:
            self.progress = f"pulling {self.name}"
            self._pull = self._context.spawn(self._fetch(self.name), self.progress)
        return usable

    async def usable(self) -> str | None:
        """Return the image to run now, if there is one."""
        async with self._engine.asking() as docker:
            return self.name if await _id_of(docker, self.name) else None

    async def close(self) -> None:
        self.may_pull = False
        if self._pull:
            self._pull.cancel()
            await asyncio.wait([self._pull])

    @property
    def _is_broken(self) -> bool:
        return False

    async def _came_from_a_registry(self, docker: Docker, image_id: str) -> bool:
        """Tell whether an image was pulled, and not built on this engine.

        A digest does not always show that: Podman and containerd's store give one to a built image
        too.
        """
        image, facts = await docker.images.inspect(image_id), await self._engine.facts()
        if any(tag.startswith(_MARKS) for tag in _tags(image)):
            return True
        repositories = {_repository(each) for each in image.get("RepoDigests") or []}
        digests_tell = not (facts.is_podman or facts.images_in_containerd)
        return digests_tell and _repository(self.name) in repositories

    async def _fetch(self, wanted: str) -> None:
        try:
            async with self._engine.asking(None) as docker:
                if before := await _id_of(docker, wanted):
                    self._is_local = not await self._came_from_a_registry(docker, before)
                if self._is_local and not _is_official_version(wanted):
                    # A locally built image is never pulled, since a stranger may have published
                    # another image under its name.
                    self.failure = None if before else f"{wanted} is gone; build or pull it again"
                    return
                try:
                    await self._download(docker, wanted)
                finally:  # The daemon may be stopped just as the image arrives.
                    await uninterrupted(self._mark_if_new(wanted, before))
            self.failure = None
            await self._prune()
        except BackendError as error:
            if self.failure is None:
                log.warning("Cannot pull %s: %s", wanted, error)
            self.failure = f"cannot pull {wanted}: {error}"
        finally:
            self.progress, self._pulled_at = None, time.monotonic()
            self._context.changed()

    async def _mark_if_new(self, name: str, before: str | None) -> None:
        async with self._engine.asking() as docker:
            if (after := await _id_of(docker, name)) and after != before:
                log.info("Pulled %s", name)
                await docker.images.tag(after, self._mark, tag=after[-12:])

    async def _download(self, docker: Docker, wanted: str) -> None:
        layers: dict[str, tuple[int, int]] = {}
        # The official image is public, but its registry refuses a pull that sends an expired login.
        login = None if wanted.startswith(f"{OFFICIAL_IMAGE}:") else await login_for(wanted)
        name = full_name(wanted) if login else wanted
        async with asyncio.timeout(STALLED_AFTER) as stall:
            async for event in docker.images.pull(name, auth=login, stream=True):
                stall.reschedule(asyncio.get_running_loop().time() + STALLED_AFTER)
                detail = event.get("progressDetail") or {}
                if event.get("status") == "Downloading" and detail.get("total", 0) > 0:
                    layers[event["id"]] = (detail.get("current", 0), detail["total"])
                    done, total = map(sum, zip(*layers.values(), strict=True))
                    self.progress = f"pulling {wanted}: {size_text(done)} of {size_text(total)}"

    async def _prune(self) -> None:
        """Remove the unused images that we pulled.

        An image in use is removed after a later pull.
        """
        async with self._engine.asking(SLOW) as docker:
            marked = await docker.images.list(filters={"reference": self._mark})
            keep = {await _id_of(docker, name) for name in await self._in_use()}
            for image in marked:
                if image["Id"] not in keep:
                    with contextlib.suppress(DockerError):
                        await _remove(docker, image["Id"], self._mark)


class OfficialImage(Image):
    """This is the default image.

    Another version is used while the wanted one is missing or broken.
    """

    def __init__(self, trials: ImageTrials, *parts: Any) -> None:
        super().__init__(*parts)
        self.rejected: RejectedRelease | None = None
        self._trials = trials
        self._crash: str | None = None  # This says why the wanted version cannot start.

    async def usable(self) -> str | None:
        async with self._engine.asking() as docker:
            images = await docker.images.list(filters={"reference": OFFICIAL_IMAGE})
        ids = {tag: one["Id"] for one in images for tag in _tags(one) if _is_official_version(tag)}
        names = sorted(ids, key=lambda name: (name == self.name, version_key(_tag(name))))[::-1]
        self._crash = await self._trials.failure(ids[self.name]) if self.name in ids else None
        for name in names:
            if not await self._trials.failure(ids[name]):
                cause = name != self.name and (self._crash or self.failure)
                self.rejected = (
                    RejectedRelease(_tag(self.name), cause, _tag(name)) if cause else None
                )
                return name
        # No version starts, so the host is at fault and keeps the version that it had. The runners'
        # output gives the cause.
        self.rejected = None
        return next((name for name in names if name != self.name), names[0] if names else None)

    @property
    def _is_broken(self) -> bool:
        return self._crash is not None


async def _remove(docker: Docker, image_id: str, mark: str) -> None:
    # A listing would show only the tags that match its filter.
    tags = _tags(await docker.images.inspect(image_id))
    marks = (tag for tag in tags if tag.startswith(f"{mark}:"))
    for tag in (*filter(_is_official_version, tags), *marks):
        await docker.images.delete(tag)


async def _id_of(docker: Docker, name: str) -> str | None:
    with unless_missing():
        return str((await docker.images.inspect(name))["Id"])
    return None


def _tags(image: dict[str, Any]) -> list[str]:
    return image.get("RepoTags") or []


def _is_official_version(name: str) -> bool:
    repository, _, tag = name.rpartition(":")
    return repository == OFFICIAL_IMAGE and all(part.isdecimal() for part in tag.split("."))


def _tag(name: str) -> str:
    return name.rpartition(":")[2]


def _repository(name: str) -> str:
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", full_name(name)).replace("/library/", "/")


def _never_moves(name: str) -> bool:
    return "@" in name or _is_official_version(name)
