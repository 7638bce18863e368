"""Waits on what a backend says."""

import contextlib

from app.scaler.hosts.backend import BackendError
from tests.support.waiting import eventually


async def reaches(backend, name, phase, timeout=30):
    async def found():
        with contextlib.suppress(BackendError):
            return next(
                (i for i in await backend.instances() if (i.name, i.phase) == (name, phase)), None
            )

    return await eventually(found, timeout)


async def reported(backend, check):
    async def found():
        with contextlib.suppress(BackendError):
            report = await backend.report()
            return check(report) and report

    return await eventually(found)


async def failure(call):
    async def found():
        try:
            await call()
        except BackendError as error:
            return str(error)

    return await eventually(found)
