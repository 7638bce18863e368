"""Checks an installation and gives each fault its fix. It changes nothing, and needs no daemon."""

import asyncio

from app.github.client import GitHub
from app.settings import Settings
from app.status.doctor import hosts, pools, remote
from app.status.doctor.finding import Finding, Live, summary

__all__ = ["Finding", "Live", "examine", "summary"]


async def examine(settings: Settings, github: GitHub, live: Live | None) -> list[Finding]:
    (on_github, reach), (on_hosts, states) = await asyncio.gather(
        remote.examine(settings, github, live), hosts.examine(settings, live)
    )
    return [*on_github, *pools.examine(settings, reach, states), *on_hosts]
