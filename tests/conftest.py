import pytest
from hypothesis import settings

from tests.support.stable import Stable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
async def stable(tmp_path):
    async with Stable(tmp_path) as stable:
        yield stable
