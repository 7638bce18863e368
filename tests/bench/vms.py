"""What a virtual machine for each job costs beyond the bare hypervisor. The guests are emulated.

The baseline is QEMU with the arguments that the daemon gave it, and so with the same image, devices
and package disk. Its runner is registered beforehand, and its user-data starts the listener.
Emulated boots vary, so the two take turns.
"""

import asyncio
import os
import re
import shutil
import subprocess
import time
from statistics import median
from typing import NamedTuple

import pytest

from app.backends.vm.driver import Hardware
from app.backends.vm.qemu import QemuDriver
from tests.bench.common import WITH_FLOOR, scratch_stable, show
from tests.bench.launches import start_bare
from tests.ssh.machines import script
from tests.support.waiting import eventually
from tests.vm.guests import BOOT, SMALL, guests_of

QEMU = "qemu-system-x86_64"
ROUNDS, WARM_ROUNDS, CLONES = 7, 3, 20
UP = "The small guest is up."  # The image prints this just before it runs its user-data.
USER_DATA = """
mount -t ext4 -o noatime,nobarrier /dev/vdc /srv && cd /srv
ACTIONS_RUNNER_INPUT_JITCONFIG={} exec bin/Runner.Listener run
"""


class Boot(NamedTuple):
    """The seconds that each part of a launch took."""

    host: float  # This lasts until QEMU is executed.
    system: float  # This lasts until the guest runs its user-data.
    runner: float  # This lasts until the listener has connected.


class Launches:
    def __init__(self, stable, guests):
        self.stable, self.sim, self.guests = stable, stable.sim, guests
        self.bare_repo = self.sim.add_repo("other/bare", workflows={})
        self.stamp = stable.folder / "stamp"
        # For the daemon and for the baseline, this notes the moment at which QEMU is executed.
        noting = f'date +%s.%N >{self.stamp}; exec {shutil.which(QEMU)} "$@"'
        self.qemu = script(stable.folder / "bin" / QEMU, noting)
        stable.env["PATH"] = f"{self.qemu.parent}:{os.environ['PATH']}"

    async def cold(self):
        began = time.time()
        job = self.sim.queue(self.stable.repo, ["build"], duration=None)
        [folder] = await eventually(self.guests.folders, BOOT)
        up = await _printed(folder / "console", UP)
        await eventually(lambda: job.runner, BOOT)
        self.arguments = self.guests.hypervisors()[folder.name].cmdline()[1:]
        self.package = (folder / "package").resolve()
        await self._finish(job)
        await self.guests.until_clean()
        return self._boot(began, up, job.runner)

    async def warm(self):
        [idle] = await eventually(lambda: self.stable.runners("idle"), BOOT)
        [folder] = (each for each in self.guests.folders() if each.name == idle["name"])
        took = await self._take_job(self.stable.repo, "build", folder / "output")
        await eventually(lambda: not folder.exists())
        return took

    async def bare(self):
        """Return the boot, and the seconds in which the booted guest then takes a job."""
        runner = self.sim.runners.register(self.bare_repo, "bare", ["bare"])
        folder = self.stable.folder / "bare"
        script(folder / "seed/user-data", USER_DATA.format(self.sim.broker.jit_config(runner)))
        (folder / "package").symlink_to(self.package)
        _create_overlay(SMALL, "raw", folder)
        arguments = [re.sub(r"^socket,(id=shell),.*", r"null,\1", word) for word in self.arguments]
        with (folder / "console").open("w") as console:
            began = time.time()
            qemu = subprocess.Popen(
                [self.qemu, *arguments], cwd=folder, stdin=subprocess.DEVNULL, stdout=console
            )
        try:
            up = await _printed(folder / "console", UP)
            await eventually(lambda: runner.connected_at, BOOT)
            took = await self._take_job(self.bare_repo, "bare", folder / "console")
            return self._boot(began, up, runner), took
        finally:
            qemu.kill()
            qemu.wait()
            shutil.rmtree(folder)

    def _boot(self, began, up, runner):
        executed = float(self.stamp.read_text())
        return Boot(executed - began, up - executed, runner.connected_at - up)

    async def _take_job(self, repo, label, output):
        await asyncio.sleep(0.5)
        began = time.time()
        job = self.sim.queue(repo, [label], duration=None)
        taken = await _printed(output, "Running job")
        await self._finish(job)
        return taken - began

    async def _finish(self, job):
        self.sim.runs.finish(job)
        await eventually(lambda: job.conclusion, BOOT)


async def _printed(path, text):
    async with asyncio.timeout(BOOT):
        while not (path.exists() and text.encode() in path.read_bytes()):
            await asyncio.sleep(0.005)
    return time.time()


def _create_overlay(image, kind, folder):
    backing = ("-b", image, "-F", kind)
    subprocess.run(
        ["qemu-img", "create", "-qf", "qcow2", *backing, folder / "disk.qcow2"], check=True
    )


def _parts(boots):
    host, system, runner = map(median, zip(*boots, strict=True))
    totals = [sum(boot) for boot in boots]
    return (
        f"median {median(totals):.2f} s, from {min(totals):.2f} to {max(totals):.2f} s "
        f"(n={len(boots)}): {host * 1000:.0f} ms until QEMU starts, {system:.2f} s until the "
        f"user-data runs, and {runner:.2f} s from there"
    )


def _milliseconds(seconds):
    middle, slowest = median(seconds) * 1000, max(seconds) * 1000
    return f"median {middle:.0f} ms, slowest {slowest:.0f} ms (n={len(seconds)})"


async def _launches(stable, guests):
    launches = Launches(stable, guests)
    await stable.start()
    await launches.cold()  # This one waits for the runner's package, and tries it.
    rounds = [(await launches.cold(), *await launches.bare()) for _ in range(ROUNDS)]
    ours, bare, bare_jobs = zip(*rounds, strict=True)
    added = median(sum(one) - sum(other) for one, other in zip(ours, bare, strict=True))
    show(
        "Webhook to a connected runner in a new guest",
        f"{added:.2f} s more than the baseline that followed it; {_parts(ours)}",
        "at most 0.5 s more",
        added <= 0.5,
        f"QEMU alone, {_parts(bare)}",
    )
    native = median([await start_bare(stable, 1) for _ in range(ROUNDS)])
    print(f"  for scale Without emulation, the listener connects in {native * 1000:.0f} ms.")
    stable.configure(pools={"build": {"min": 1, "repos": ["acme/web"]}})
    warm = [await launches.warm() for _ in range(WARM_ROUNDS)]
    figure = "From a queued job until a warm guest's listener says that it runs it"
    baseline = f"QEMU alone, {_milliseconds(bare_jobs)}"
    show(figure, _milliseconds(warm), "under 200 ms", median(warm) < 0.2, baseline)


async def _clones(folder):
    """Every cluster of the large image is mapped, as in a full one, although its file is sparse."""
    large = folder / "large.qcow2"
    options = ("-qf", "qcow2", "-o", "preallocation=metadata")
    subprocess.run(["qemu-img", "create", *options, large, "100G"], check=True)
    driver = QemuDriver(lambda: None, folder)
    for path in (SMALL, large):
        image, ours, bare = await driver.find(str(path)), [], []
        for _ in range(CLONES):
            began = time.monotonic()
            await driver.clone(folder, image, Hardware(1, 2**30, 50 * 10**9))
            ours.append((between := time.monotonic()) - began)
            _create_overlay(path, image.format, folder)
            bare.append(time.monotonic() - between)
        figure = f"A clone of an image of {image.disk / 2**30:.0f} GiB"
        baseline = f"`qemu-img create`, {_milliseconds(bare)}"
        show(figure, _milliseconds(ours), "under 100 ms", median(ours) < 0.1, baseline)


async def guests():
    try:
        async with scratch_stable() as stable, guests_of(stable, SMALL, **WITH_FLOOR) as made:
            await _clones(stable.folder)
            await _launches(stable, made)
    except pytest.skip.Exception as lack:
        print(f"\nThis group {lack}.")
