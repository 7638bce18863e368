"""Injects faults for tests. A fault lasts until it is cleared or has struck `times` times."""

import asyncio
import random
import re
from dataclasses import dataclass, field
from typing import Literal, TypedDict, Unpack

from app.simulator.model import SimInstallation, SimRepo

# A failure is an HTTP status or one of these names. "dropped" closes the connection before the
# request takes effect, and "lost-reply" closes it afterwards. "secondary" is a secondary rate
# limit, and "mixed" picks from MIXED at random.
Failure = int | Literal["broken-json", "dropped", "lost-reply", "secondary", "mixed"]
RunnerFailure = Literal["crash-at-start", "crash-mid-job", "never-connect"]
MIXED: tuple[Failure, ...] = (500, 502, 503, 520, "broken-json", "dropped")


class Where(TypedDict, total=False):
    path: str  # This regular expression is searched for in the request's path.
    method: str
    repo: SimRepo
    installation: SimInstallation
    share: float
    times: int


@dataclass(eq=False)
class Fault:
    where: Where
    failure: Failure | RunnerFailure | None = None
    delay: float | None = 0.0  # None holds requests until the fault is cleared.
    struck: int = 0
    cleared: asyncio.Event = field(default_factory=asyncio.Event)

    def clear(self) -> None:
        self.cleared.set()

    @property
    def active(self) -> bool:
        return not self.cleared.is_set() and self.struck != self.where.get("times")

    def concerns(
        self, method: str, path: str, installation: SimInstallation | None, repo: SimRepo | None
    ) -> bool:
        return (
            self.where.get("method", method) == method
            and self.where.get("installation", installation) is installation
            and self.where.get("repo", repo) is repo
            and re.search(self.where.get("path", ""), path) is not None
        )


class Faults:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._api: list[Fault] = []
        self._runners: list[Fault] = []
        self.clear()

    def clear(self) -> None:
        self.listing_lag = 0.0  # Filtered listings of runs show the statuses of this long ago.
        self.listing_loss = 0.0  # A filtered listing leaves out this share of the runs.
        # If this is set, a runner with a job is listed as not busy, and can be deleted.
        self.hide_busy = False
        for fault in self._api + self._runners:
            fault.clear()

    def fail(self, failure: Failure = "mixed", **where: Unpack[Where]) -> Fault:
        """Make the matching requests fail.

        `fail(503)` is an outage, and `fail("lost-reply", path="jitconfig", times=1)` leaves a
        registration that the client never heard of.
        """
        self._api.append(fault := Fault(where, failure))
        return fault

    def delay(self, seconds: float, **where: Unpack[Where]) -> Fault:
        self._api.append(fault := Fault(where, delay=seconds))
        return fault

    def stall(self, **where: Unpack[Where]) -> Fault:
        """Hold the matching requests, without acting on them, until the fault is cleared."""
        self._api.append(fault := Fault(where, delay=None))
        return fault

    def break_runners(self, failure: RunnerFailure, **where: Unpack[Where]) -> Fault:
        """Make stand-in runners fail as they start. Only `share` and `times` apply in `where`."""
        self._runners.append(fault := Fault(where, failure))
        return fault

    def runner_failure(self) -> Failure | RunnerFailure | None:
        return next((fault.failure for fault in self._runners if self._strikes(fault)), None)

    async def meet(
        self, method: str, path: str, installation: SimInstallation | None, repo: SimRepo | None
    ) -> Failure | RunnerFailure | None:
        """Wait out a request's delays, and return the failure that it is to meet, if any."""
        for fault in self._api:
            if not (fault.concerns(method, path, installation, repo) and self._strikes(fault)):
                continue
            if fault.failure:
                return self._random.choice(MIXED) if fault.failure == "mixed" else fault.failure
            await (fault.cleared.wait() if fault.delay is None else asyncio.sleep(fault.delay))
        return None

    def omits_from_listing(self) -> bool:
        return self._random.random() < self.listing_loss

    def _strikes(self, fault: Fault) -> bool:
        strikes = fault.active and self._random.random() < fault.where.get("share", 1)
        fault.struck += strikes
        return strikes
