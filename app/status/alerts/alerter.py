"""Keeps an outbox for each receiver of alerts. Sent and unsent alerts survive a restart."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import aiohttp

from app.clock import Clock
from app.model.problem import Problem, warning
from app.network import client, failure_reason
from app.retry import RetryQueue, Task
from app.settings.live import LiveSettings
from app.status.alerts import messages
from app.status.alerts.delivery import NotDelivered, send
from app.status.alerts.messages import Message
from app.status.alerts.policy import Episode, advance
from app.status.alerts.services import service_of
from app.store.errors import StoreError
from app.store.settings import Facts

# While an outbox is this full, no message is added. The receiver catches up afterwards.
MAX_OUTBOX = 20
FIRST_RETRY, LONGEST_RETRY = 5.0, 300.0
# At most this many seconds count between two checks, since the machine may have been asleep.
LONGEST_STEP = 30.0
HEARTBEAT = "heartbeat"
HEARTBEAT_INTERVAL = 60.0


@dataclass(frozen=True)
class Trial:
    sent: bool
    outcome: str


@dataclass(frozen=True)
class ReceiverState:
    name: str  # The name reveals only the URL's scheme.
    service: str | None
    unsent: int
    delivered_at: float | None  # This is None if nothing was delivered since the daemon started.
    failure: str | None  # If the latest try failed, this says why.


class Alerter:
    _queue: RetryQueue

    def __init__(self, settings: LiveSettings, facts: Facts, url: str, clock: Clock) -> None:
        self.errors: dict[str, Problem] = {}  # The key is a receiver's id, or `HEARTBEAT`.
        self._settings = settings
        self._facts = facts
        self._local_url = url
        self._clock = clock
        self._episodes: dict[str, Episode] = {}
        self._outboxes: dict[str, list[Message]] = {}  # The key is a receiver's id.
        # For each receiver's id, this holds the problems that the receiver was told of, by their
        # keys.
        self._told: dict[str, dict[str, Episode]] = {}
        self._checked: set[str] = set()  # The URLs of these receivers have been checked for typos.
        self._delivered_at: dict[str, float] = {}  # These two are by a receiver's id as well.
        self._failures: dict[str, str] = {}
        self._saved: object = None
        self._looked_at = clock.monotonic()

    @property
    def unsent(self) -> int:
        return sum(map(len, self._outboxes.values()))

    def states(self) -> list[ReceiverState]:
        return [
            ReceiverState(
                self._name_of(id),
                service_of(url),
                len(self._outboxes.get(id, ())),
                self._delivered_at.get(id),
                self._failures.get(id),
            )
            for id, url in self._receivers().items()
        ]

    async def start(self, tasks: asyncio.TaskGroup, is_healthy: Callable[[], bool]) -> None:
        self._queue = RetryQueue(tasks, self._clock)
        with suppress(StoreError):
            if state := await self._facts.get("alerts"):
                self._restore(state)
        self._saved = self._state()
        tasks.create_task(self._keep_beating(is_healthy), name="heartbeat")

    async def follow(self, problems: Sequence[Problem], starting_up: bool) -> None:
        now, receivers = self._clock.monotonic(), self._receivers()
        elapsed, self._looked_at = min(now - self._looked_at, LONGEST_STEP), now
        after = self._settings.current.alerts.after
        news = advance(self._episodes, problems, elapsed, after, starting_up)
        self._episodes = news.episodes if receivers else {}
        self._outboxes = {id: self._outboxes.get(id, []) for id in receivers}
        self._told = {id: self._told.get(id, {}) for id in receivers}
        for id in receivers:
            if len(self._outboxes[id]) < MAX_OUTBOX:
                self._outboxes[id] += self._news_for(id, problems)
        self.errors = {id: e for id, e in self.errors.items() if id in (*receivers, HEARTBEAT)}
        await self._save()
        for id in filter(self._outboxes.get, receivers):
            work = partial(self._empty_outbox, id)
            self._queue.ensure(Task(id, "sending an alert", work, LONGEST_RETRY))
        for id in receivers.keys() - self._checked:
            self._queue.add(Task(("check", id), "checking a URL", partial(self._check_url, id)))
        self._checked = set(receivers)

    def _news_for(self, id: str, problems: Sequence[Problem]) -> list[Message]:
        """Return the messages that this receiver has yet to get, and record it as told."""
        told = self._told[id]
        announced = {key: each for key, each in self._episodes.items() if each.announced}
        begun = [each for each in problems if each.key in announced and each.key not in told]
        cleared = [each for key, each in told.items() if key not in announced]
        known = {*told, *(each.key for each in begun)}
        self._told[id] = {key: each for key, each in announced.items() if key in known}
        news = [messages.begun(begun, self._base_url)] if begun else []
        return news + ([messages.cleared(cleared, self._base_url)] if cleared else [])

    async def _check_url(self, id: str) -> None:
        """Report a misspelt URL now, and not on the day when an alert is needed."""
        if id in self._receivers():
            name = self._name_of(id)
            try:
                await self._send(id, None)
            except NotDelivered as error:
                self._failed(id, f"Alerts do not reach {name}.", str(error))

    async def send_trial(self) -> list[Trial]:
        async def to(id: str) -> Trial:
            name = self._name_of(id)
            try:
                await self._send(id, messages.trial(self._base_url))
            except NotDelivered as error:
                return Trial(False, f"The test was not sent to {name}. {error}")
            self.errors.pop(id, None)
            return Trial(True, f"The test was sent to {name}.")

        return list(await asyncio.gather(*map(to, self._receivers())))

    async def _empty_outbox(self, id: str) -> None:
        while id in self._receivers() and (outbox := self._outboxes.get(id)):
            message, name = outbox[0], self._name_of(id)
            try:
                await self._send(id, message)
            except NotDelivered as error:
                self._failed(id, f"Alerts do not reach {name}.", str(error))
                error.retry_in = FIRST_RETRY
                raise
            self.errors.pop(id, None)
            # The receiver may have been removed from the settings during the send.
            with suppress(KeyError, ValueError):
                self._outboxes[id].remove(message)
            await self._save()

    async def _send(self, id: str, message: Message | None) -> None:
        try:
            await send(self._receivers()[id], message, self._settings.network)
        except NotDelivered as error:
            self._failures[id] = str(error)
            raise
        if message:
            self._failures.pop(id, None)
            self._delivered_at[id] = self._clock.now()

    async def _keep_beating(self, is_healthy: Callable[[], bool]) -> None:
        while True:
            url = self._settings.current.alerts.heartbeat_url
            if url is None:
                self.errors.pop(HEARTBEAT, None)
            elif is_healthy():
                await self._beat(url)
            await self._clock.sleep(HEARTBEAT_INTERVAL if url else FIRST_RETRY)

    async def _beat(self, url: str) -> None:
        timeout = aiohttp.ClientTimeout(total=20)
        try:
            async with (
                client(lambda: self._settings.network, timeout=timeout) as session,
                session.get(url, raise_for_status=True),
            ):
                self.errors.pop(HEARTBEAT, None)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._failed(HEARTBEAT, f"The heartbeat cannot be sent: {failure_reason(error)}.")

    def _failed(self, id: str, headline: str, detail: str = "") -> None:
        since = self.errors[id].since if id in self.errors else self._clock.now()
        step = "Check the receiver's address, and that it is up. `stablehand alerts test` tries it."
        self.errors[id] = warning(
            "alerts", id, headline, step, "/alerts", detail=detail, since=since
        )

    def _receivers(self) -> dict[str, str]:
        """Return the URLs by a digest, which can be stored and shown without revealing them."""
        urls = (url.strip() for url in self._settings.current.alerts.urls)
        return {hashlib.sha256(url.encode()).hexdigest()[:8]: url for url in urls}

    def _name_of(self, id: str) -> str:
        receivers = self._receivers()
        return f"receiver {list(receivers).index(id) + 1} ({receivers[id].partition(':')[0]})"

    @property
    def _base_url(self) -> str:
        return self._settings.current.public_url or self._local_url

    def _restore(self, state: dict[str, Any]) -> None:
        # A restart may lose the evidence of a problem, so its absence proves no repair until it has
        # been seen again.
        announced = {
            key: Episode(headline, since, announced=True, may_lapse=True)
            for key, (headline, since) in state["announced"].items()
        }
        pending = {key: Episode(*values) for key, values in state.get("pending", {}).items()}
        self._episodes = pending | announced
        # State of format 8 has no "told", because all receivers were then told together.
        told = state.get("told", dict.fromkeys(self._receivers(), state["announced"]))
        for id, known in told.items():
            self._told[id] = {
                key: Episode(headline, since, may_lapse=True)
                for key, (headline, since) in known.items()
            }
        for id, outbox in state["outboxes"].items():
            self._outboxes[id] = [Message(**message) for message in outbox]
        # The time between two runs counts, or a daemon in a crash loop would never send an alert.
        if pending:
            self._looked_at -= max(0.0, self._clock.now() - state["pending_at"])

    def _state(self) -> dict[str, Any]:
        episodes = self._episodes.items()
        pending = {
            key: [e.headline, e.since, e.lasted]
            for key, e in episodes
            if not (e.announced or e.absent)
        }
        return {
            "pending": pending,
            "pending_at": self._clock.now() if pending else None,
            "told": {
                id: {key: [e.headline, e.since] for key, e in known.items()}
                for id, known in self._told.items()
            },
            "announced": {key: [e.headline, e.since] for key, e in episodes if e.announced},
            "outboxes": {id: list(map(asdict, box)) for id, box in self._outboxes.items() if box},
        }

    async def _save(self) -> None:
        """Store the state if possible.

        Alerts go out regardless, since one may report a full disk.
        """
        if (state := self._state()) != self._saved:
            with suppress(StoreError):
                await self._facts.put("alerts", state)
                self._saved = state
