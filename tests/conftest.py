import gc
from functools import cache

import pytest
from hypothesis import settings

from app.settings import credentials
from tests.support.analysis import spare_the_child
from tests.support.hurried import Hurried
from tests.support.mounts import mount  # noqa: F401
from tests.support.needs import pytest_terminal_summary  # noqa: F401
from tests.support.stable import Stable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # as `serve` has it
# Checking a key takes longer than most tests.
credentials.parse_private_key = cache(credentials.parse_private_key)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
async def stable(tmp_path):
    async with Stable(tmp_path) as stable:
        yield stable
    print(stable.log)  # shown when the test has failed


@pytest.fixture
async def hurried(tmp_path, monkeypatch):
    spare_the_child(monkeypatch.setattr)
    async with Hurried(tmp_path) as hurried:
        yield hurried
