"""Keeps track of a host's images: whether each can be used, and how far its pull has got."""

import asyncio
import math
import time
from dataclasses import dataclass

from app.backends.base import BackendContext, contained
from app.backends.vm.driver import Driver, GuestImage
from app.scaler.hosts.backend import BackendError

LOOK_INTERVAL = 30.0
RETRY_INTERVAL = 60.0
REFRESH_INTERVAL = 6 * 3600.0


@dataclass
class ImageState:
    name: str
    found: GuestImage | None = None
    failure: str | None = None  # This says why the image could not be found, or last not be pulled.
    progress: str = ""
    looked_at: float = -math.inf
    pull_due_at: float = -math.inf
    pulling: asyncio.Task[None] | None = None


class GuestImages:
    def __init__(self, context: BackendContext, driver: Driver) -> None:
        # Nothing is pulled until the scaler asks, so that a dry run and the doctor fetch nothing.
        self.may_pull = False
        self._context = context
        self._driver = driver
        self._states: dict[str, ImageState] = {}

    @property
    def names(self) -> list[str]:
        return [name for name in self._context.config.images if name]

    @property
    def is_pulling(self) -> bool:
        return any(state.pulling for state in self._states.values())

    async def needed(self) -> list[ImageState]:
        for name in self._states.keys() - self.names:
            if pulling := self._states.pop(name).pulling:
                pulling.cancel()
        return [await self.state_of(name) for name in self.names]

    async def state_of(self, name: str) -> ImageState:
        state, now = self._states.setdefault(name, ImageState(name)), time.monotonic()
        if not state.pulling and (not state.found or now >= state.looked_at + LOOK_INTERVAL):
            await self._look(state)
        if self.may_pull and not state.pulling and now >= state.pull_due_at:
            state.pulling = self._context.spawn(self._pull(state), f"pull {name}")
        return state

    def doubt(self, name: str) -> None:
        """Look at an image again, since a clone of it has failed."""
        self._states[name].looked_at = -math.inf

    async def aclose(self) -> None:
        if pulls := [state.pulling for state in self._states.values() if state.pulling]:
            for pull in pulls:
                pull.cancel()
            await asyncio.wait(pulls)

    async def _look(self, state: ImageState) -> None:
        state.looked_at, had = time.monotonic(), state.found
        try:
            with contained("it cannot be read"):
                state.found = await self._driver.find(state.name)
        except BackendError as error:
            state.found, state.failure = None, f"the image {state.name} cannot be used: {error}"
        if state.found and not had:
            state.failure = None
        elif had and not state.found:
            state.pull_due_at = -math.inf

    async def _pull(self, state: ImageState) -> None:
        def progress(amount: str) -> None:
            state.progress = amount

        try:
            with contained("the pull failed"):
                await self._driver.pull(state.name, progress)
            state.failure, wait = None, REFRESH_INTERVAL
        except BackendError as error:
            state.failure, wait = (
                f"the image {state.name} cannot be pulled: {error}",
                RETRY_INTERVAL,
            )
        await self._look(state)
        state.pulling, state.progress, state.pull_due_at = None, "", time.monotonic() + wait
        self._context.changed()
