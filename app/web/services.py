"""Holds the parts of the daemon that request handlers use."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from app.clock import Signal

if TYPE_CHECKING:
    from app.capacity.advisor import Advisor
    from app.capacity.estimator import Estimator
    from app.clock import Clock
    from app.demand import Demand
    from app.github.client import GitHub
    from app.job_hooks.service import AdmissionService
    from app.scaler.controls import Controls
    from app.scaler.hosts.hosts import Hosts
    from app.scaler.scaler import Scaler
    from app.settings.live import LiveSettings
    from app.status.journal import Journal
    from app.status.monitor import Monitor
    from app.status.runner_logs import Logbook
    from app.store.database import Database
    from app.store.fleet import Fleet
    from app.store.supply import SupplyStore

SETTLE_TIMEOUT = 2.0  # A stuck scaler must not block the page that reports it.


@dataclass(frozen=True)
class Services:
    settings: LiveSettings
    clock: Clock
    database: Database
    demand: Demand
    supply: SupplyStore
    github: GitHub
    scaler: Scaler
    controls: Controls
    fleet: Fleet
    hosts: Hosts
    launch_counts: Mapping[tuple[str, str, str], int]  # The key is a pool, a host and an outcome.
    estimator: Estimator
    journal: Journal
    logbook: Logbook
    admission: AdmissionService
    advisor: Advisor
    monitor: Monitor
    # This returns the names of the loops that have stopped making progress.
    stalled: Callable[[], list[str]]
    stop_requested: Signal = field(default_factory=Signal)
    notice: str | None = None  # This text is shown as a banner on every page.

    @property
    def prefix(self) -> str:
        """Every link starts with this path, which comes from `public_url`."""
        return URL(self.settings.current.public_url or "").raw_path.rstrip("/")

    async def settled(self) -> None:
        """Wait until the plan covers every job and action that has been acknowledged."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_TIMEOUT):
                await self.scaler.settled()


SERVICES = web.AppKey("services", Services)
