import pytest
from hypothesis import settings

from tests.support.hurried import Hurried
from tests.support.stable import Stable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
async def stable(tmp_path):
    async with Stable(tmp_path) as stable:
        yield stable
    print(stable.log)  # shown when the test has failed


@pytest.fixture
async def hurried(tmp_path):
    async with Hurried(tmp_path) as hurried:
        yield hurried
