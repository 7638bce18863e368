"""A guest like Debian's own cloud image, with real cloud-init, systemd and Docker."""

import pytest

from tests.support.waiting import eventually
from tests.vm.guests import DEBIAN, guests_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guests")]

DISK = 8 * 10**9  # The image has a quarter of this.
SCRIPT = """
whoami
df -B1 --output=size . | tail -n 1
docker import /opt/busybox.tar busybox >/dev/null
echo from-the-job >file
docker run --rm --volume "$PWD:/work" busybox /bin/busybox cat /work/file
"""


async def test_a_job_runs_a_container_on_a_disk_of_the_configured_size(stable):
    host = {"memory": "1GB", "disk": f"{DISK}B", "start_timeout": "10m"}
    async with guests_of(stable, DEBIAN, **host) as guests:
        await stable.start()
        job = stable.sim.queue(stable.repo, ["build"], script=SCRIPT)
        await eventually(lambda: job.conclusion, 520)
        assert job.conclusion == "success", job.outputs
        user, size, from_container = job.output.split()
        assert (user, from_container) == ("runner", "from-the-job")
        assert 0.9 * DISK < int(size) <= DISK
        await guests.until_clean()
