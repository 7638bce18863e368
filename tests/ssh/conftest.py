import pytest

from tests.backends.conftest import *  # noqa: F403
from tests.ssh.machines import Lan, Machine


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "mini") as machine:
        yield machine


@pytest.fixture
def lan(tmp_path):
    with Lan(tmp_path) as lan:
        yield lan


@pytest.fixture
def far(process, tmp_path):
    """The process rig, with its host on `far.machine`."""
    with Machine(tmp_path / "mini", state=process.state) as process.machine:
        process.configure(**process.machine.way_in)
        yield process
