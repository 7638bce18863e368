"""Assembles the simulator's parts. Each part is given only the parts made before it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from email.utils import formatdate
from typing import Any

from app.simulator.actions import Actions
from app.simulator.auth import Auth
from app.simulator.blobs import BlobStore
from app.simulator.broker import Broker
from app.simulator.browser import Browser
from app.simulator.caches import Caches
from app.simulator.faults import Faults
from app.simulator.limits import RateLimits
from app.simulator.model import JobSpec, SimJob, SimRepo
from app.simulator.releases import Releases
from app.simulator.runners import Runners
from app.simulator.runs import Runs
from app.simulator.traffic import Traffic
from app.simulator.world import World


class SimGitHub(World):
    def __init__(
        self,
        clock: Callable[[], float] = time.time,
        seed: int = 0,
        *,
        allow_loopback_webhooks: bool = False,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        super().__init__(clock, seed)
        self.sleep = sleep  # This function must sleep by the time of `clock`.
        self.auth = Auth(self)
        self.limits = RateLimits(self)
        self.faults = Faults(seed)
        self.traffic = Traffic()
        self.blobs = BlobStore(clock)
        self.runs = Runs(self, seed)
        self.caches = Caches(self.runs, self.blobs)
        self.actions = Actions(self.runs)
        self.runners = Runners(self, self.runs, self.faults)
        self.broker = Broker(self, self.auth, self.limits, self.faults, self.runners)
        self.releases = Releases(self, self.auth, self.faults, self.runners, self.broker)
        self.browser = Browser(self, allow_loopback_webhooks)

    def queue(self, repo: SimRepo, labels: Sequence[str] = ("self-hosted",), **spec: Any) -> SimJob:
        """Create a run of one job, and return the job. `spec` holds other fields of `JobSpec`."""
        return self.runs.create(repo, JobSpec(labels=labels, **spec)).jobs[0]

    def tick(self) -> None:
        """Run the timers that have come due on the clock."""
        self.timers.tick()

    def http_date(self) -> str:
        return formatdate(self.now(), usegmt=True)
