"""A daemon's host of real QEMU guests, which are emulated, for tests, the soak and benchmarks.

    async with guests_of(stable, SMALL) as guests:
        await stable.start()
        ...
        await guests.until_clean()

The host is called `vms`. A guest cannot reach the loopback that the simulator is on, so its runner
connects to an interface that is made for the purpose.
"""

import os
import signal
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from app.backends.vm.guest import Guest
from tests.engines.network import namespace_on_a_link, reachable_from
from tests.support.folders import matches
from tests.support.needs import need
from tests.support.stable import QUIET_HOST
from tests.support.waiting import eventually
from tests.vm.qemu import IMAGES, small_host

SMALL, DEBIAN = IMAGES / "vm-small.img", IMAGES / "vm-debian.qcow2"
BOOT = 180  # The small guest boots in this many seconds even on a machine that is overloaded.


class Guests:
    def __init__(self, stable):
        self.stable = stable

    def folders(self):
        """An SSH machine's state is inside the test's folder too."""
        patterns = ("state", "*/home/.local/state/*/*")
        found = (matches(self.stable.folder, f"{state}/vms/*/*/guests/*") for state in patterns)
        return [folder for folders in found for folder in folders]

    def processes(self):
        """Return the supervisors, the hypervisors and their helpers."""
        return [process for process in self.stable.processes() if _folder_of(process)]

    def hypervisors(self):
        """Return the QEMU process of each guest, by the name of its runner."""
        found = (each for each in self.processes() if each.info["name"].startswith("qemu-system"))
        return {folder.name: each for each in found if (folder := _folder_of(each))}

    def leftovers(self):
        return [*self.stable.sim.runners.present, *self.folders(), *self.processes()]

    async def until_clean(self, timeout=60):
        with suppress(AssertionError):
            await eventually(lambda: not (self.folders() or self.leftovers()), timeout)
        assert self.leftovers() == []
        await self.stable.until_runners(0)

    def kill(self):
        for folder in self.folders():
            # While a guest holds its lock, its supervisor's id cannot name another group.
            with suppress(OSError, ValueError):
                if Guest(folder).is_running:
                    os.killpg(int((folder / "pid").read_text()), signal.SIGKILL)


def _folder_of(process):
    with suppress(OSError):
        if (folder := Path(f"/proc/{process.pid}/cwd").readlink()).parent.name == "guests":
            return folder
    return None


@asynccontextmanager
async def guests_of(stable, image, **settings):
    host = small_host(image=str(image), ceiling=1, **QUIET_HOST) | settings
    need(os.geteuid() == 0, "root, to make network namespaces")
    need(image.exists(), "the images that .ci/engines builds")
    stable.configure(hosts={"local": None, "vms": host})
    stable.sim.releases.interpreter = "/usr/bin/python3"
    guests = Guests(stable)
    with namespace_on_a_link() as (_, address):
        async with reachable_from(address, stable.sim):
            try:
                yield guests
            finally:
                await stable.kill()
                guests.kill()
