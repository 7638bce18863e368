import os
import tempfile
from pathlib import Path

import pytest

from tests.hooks.rig import Machine
from tests.support.needs import need


@pytest.fixture
async def machine(request, tmp_path):
    """Parametrize it indirectly to choose the shell."""
    machine = Machine(tmp_path, getattr(request, "param", "bash"))
    yield machine
    await machine.close()


@pytest.fixture
def open_path():
    """A temporary folder that other users can enter."""
    need(os.geteuid() == 0, "root, to act as other users")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
