"""These tests kill all of a user's processes, so test_namespace.py runs them in a PID namespace.

To run some by hand, pass pytest's arguments to `python -m tests.users`.
"""

import pytest

from tests.backends.processes import *  # noqa: F403
from tests.support.job_users import in_own_pid_namespace, job_group


def pytest_ignore_collect(collection_path):
    if collection_path.name.startswith("test_"):
        return (collection_path.name == "test_namespace.py") == in_own_pid_namespace() or None
    return None


@pytest.fixture(scope="module")
def group():
    with job_group(2) as group:
        yield group
