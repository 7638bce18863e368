"""The parts of the daemon that handlers work with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from app.admission.service import AdmissionService
    from app.clock import Clock
    from app.github.client import GitHub
    from app.scaler.advisor import Advisor
    from app.scaler.scaler import Scaler
    from app.settings.live import LiveSettings
    from app.store.database import Database
    from app.store.demand import DemandStore
    from app.store.supply import SupplyStore


@dataclass(frozen=True)
class Services:
    settings: LiveSettings
    clock: Clock
    database: Database
    demand: DemandStore
    supply: SupplyStore
    github: GitHub
    scaler: Scaler
    admission: AdmissionService
    advisor: Advisor
    stalled: Callable[[], list[str]]  # names of the loops that have stopped making progress
    notice: str | None = None  # a banner on every page


SERVICES = web.AppKey("services", Services)
