import pytest

from tests.backends.engines import *  # noqa: F403


@pytest.fixture
async def backend(docker):
    """On whichever engine the test's module calls `docker`."""
    async with docker.backend() as entered:
        await entered.prepare(docker.release)
        yield entered
