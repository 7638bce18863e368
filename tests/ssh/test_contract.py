"""The backends' contract holds through an agent too."""

import pytest

from tests.backends import test_contract
from tests.backends.engines import ON_DOCKER
from tests.ssh.machines import Machine

TESTS = {name: test for name, test in vars(test_contract).items() if name.startswith("test_")}
of_a_crash = TESTS.pop("test_a_crash_is_known_by_its_first_line_and_its_log_can_be_read")
DOCKER = pytest.param("on_docker", marks=[ON_DOCKER, pytest.mark.slow])
SLOW = [pytest.param(rig, marks=pytest.mark.slow) for rig in ("root_daemon", "on_tart", "on_qemu")]
globals().update(TESTS, name=test_contract.name)


@pytest.fixture(params=["process", *SLOW, DOCKER])
def rig(request, tmp_path):
    rig = request.getfixturevalue(request.param)
    with Machine(tmp_path / "mini", state=getattr(rig, "state", None)) as machine:
        rig.configure(**machine.way_in)
        yield rig


@pytest.mark.parametrize("rig", [DOCKER], indirect=True)
async def test_a_containers_crash_and_readings_come_through(rig, name):
    await of_a_crash(rig, name)
    async with test_contract.ready(rig) as backend:
        assert (await backend.report()).reading.load is not None
