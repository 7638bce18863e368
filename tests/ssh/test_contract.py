"""The backends' contract holds through an agent too."""

import pytest

from tests.backends import test_contract
from tests.backends.engines import ON_DOCKER
from tests.ssh.machines import Machine

globals().update({k: v for k, v in vars(test_contract).items() if k.startswith("test_")})
name = test_contract.name


@pytest.fixture(
    params=[
        "process",
        pytest.param("root_daemon", marks=pytest.mark.slow),
        pytest.param("on_docker", marks=[ON_DOCKER, pytest.mark.slow]),
    ]
)
def rig(request, tmp_path):
    rig = request.getfixturevalue(request.param)
    with Machine(tmp_path / "mini", state=getattr(rig, "state", None)) as machine:
        rig.configure(**machine.way_in)
        yield rig
