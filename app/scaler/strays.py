"""Instances that are marked as this installation's, but that no runner accounts for.

They are what a lost or restored database leaves. Nothing is known of them, so one that runs is
given time for the feeds to tell of its job.
"""

from functools import partial

from app.backends.base import Instance, Phase
from app.model.job import Status
from app.scaler.hosts import Link
from app.scaler.parts import Parts

GRACE = 60.0


def strays_on(link: Link, parts: Parts) -> list[Instance]:
    return [
        instance
        for name, instance in link.instances.items()
        if name not in parts.fleet.runners and link.knows_about(name)
    ]


class Strays:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._jobless_since: dict[str, float] = {}

    def sweep(self) -> None:
        parts, now = self._parts, self._parts.clock.monotonic()
        earlier, self._jobless_since = self._jobless_since, {}
        for link in parts.hosts.links.values():
            for stray in filter(self._is_jobless, strays_on(link, parts)):
                since = self._jobless_since[stray.name] = earlier.get(stray.name, now)
                if stray.phase is Phase.EXITED or now >= since + GRACE:
                    doing = f"Removing stray runner {stray.name}"
                    parts.chores.start(stray.name, doing, partial(self._stop, link, stray.name))

    def _is_jobless(self, stray: Instance) -> bool:
        job = self._parts.last_job_of(stray.name)
        at_work = stray.phase is Phase.WORKING or (job and job.status is Status.IN_PROGRESS)
        return stray.phase is Phase.EXITED or not at_work

    async def _stop(self, link: Link, name: str) -> None:
        try:
            if all(self._is_jobless(i) for i in await link.backend.instances() if i.name == name):
                await link.backend.stop(name)
        finally:
            link.touched(name)
