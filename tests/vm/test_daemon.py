"""The real daemon, with real QEMU guests under emulation."""

import hashlib
import random
import re
import shlex
from pathlib import Path

import pytest

from app.simulator import JobSpec
from tests.settings.company import tinyproxy
from tests.ssh.machines import Machine
from tests.support.needs import program
from tests.support.waiting import eventually
from tests.vm.guests import BOOT, SMALL, guests_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guests")]

LIBSTDCXX = "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"
CONTENT = random.Random(0).randbytes(2 * 2**20)
DIGEST = hashlib.sha256(CONTENT).hexdigest()
# This boot sector prints the text that follows it on the serial port, and then hangs.
PRINT_AND_HANG = bytes.fromhex(
    "fa"  # cli, since the BIOS prints the rest of its own text at a timer's interrupt
    "31c0 8ed8"  # xor ax, ax; mov ds, ax
    "be167c baf803"  # mov si, 0x7c16; mov dx, 0x3f8
    "ac 84c0 7403 ee ebf8"  # next: lodsb; test al, al; jz halt; out dx, al; jmp next
    "f4 ebfd"  # halt: hlt; jmp halt
)


@pytest.fixture
async def guests(stable):
    async with guests_of(stable, SMALL) as guests:
        yield guests


async def working(stable, script):
    """Return a job that has run its script, and stays open until it is finished."""
    job = stable.sim.queue(stable.repo, ["build"], duration=None, script=script)
    await eventually(lambda: job.exit_status is not None or job.conclusion, BOOT)
    assert job.exit_status == 0, job.outputs
    return job


async def ends_well(stable, job):
    stable.sim.runs.finish(job)
    await eventually(lambda: job.conclusion, 60)
    assert (job.conclusion, job.aborted) == ("success", None)


async def until_shown(stable, job, field):
    async def shown():
        return (await stable.get(f"/api/v1/jobs/{job.id}"))[field]

    return await eventually(shown, 60)


@pytest.fixture(params=["here", "over SSH"])
def state(request, stable, guests):
    """Put the host on one machine or the other, and return the folder of that machine's state."""
    if request.param == "here":
        yield stable.state_dir
        return
    with Machine(stable.folder / "mini") as machine:
        stable.configure(hosts={"vms": machine.way_in})
        yield machine.state


async def test_a_job_gets_its_pools_guest_outlives_the_daemon_and_leaves_nothing(
    stable, guests, state
):
    image = SMALL.stat()
    await stable.start(pools={"build": {"memory": "400MB"}})
    job = await working(stable, "whoami; nproc; awk '/MemTotal/ { print $2 }' /proc/meminfo")
    user, cpus, kibibytes = job.output.split()
    assert (user, cpus) == ("runner", "1")
    assert 300e6 < int(kibibytes) * 1024 < 400 * 2**20
    [folder], hypervisors = guests.folders(), guests.hypervisors()
    assert folder.is_relative_to(state) and list(hypervisors) == [job.runner.name]

    await stable.kill()
    await stable.start()
    await stable.until_runners(1, "busy")
    assert guests.hypervisors() == hypervisors
    assert 10e6 < (await until_shown(stable, job, "samples"))[0]["memory_bytes"] < 400e6

    await ends_well(stable, job)
    await guests.until_clean()
    log = await stable.get(f"/api/v1/runners/{job.runner.name}/log")
    assert (log["exit_code"], "Listening for Jobs" in log["output"]) == (0, True)
    assert SMALL.stat().st_mtime_ns == image.st_mtime_ns


async def test_min_keeps_a_booted_guest_whose_guard_refuses_a_fork(stable, guests):
    sim = stable.sim
    await stable.start(pools={"build": {"min": 1, "repos": ["acme/web"]}})
    [first] = await eventually(lambda: stable.runners("idle"), BOOT)

    spec = JobSpec(labels=["build"], script="echo ran")
    [fork] = sim.runs.create(stable.repo, spec, event="pull_request", fork=True).jobs
    await eventually(lambda: fork.conclusion, 60)
    assert (fork.runner.name, fork.conclusion, fork.steps) == (first["name"], "failure", [])
    assert "does not set `allow_forks`" in fork.outputs["started-hook"]

    async def replacement():
        return [each for each in await stable.runners("idle") if each["name"] != first["name"]]

    [second] = await eventually(replacement, BOOT)
    assert list(guests.hypervisors()) == [second["name"]]
    assert "does not set `allow_forks`" in await until_shown(stable, fork, "ended_by")
    assert (await working(stable, "true")).runner.name == second["name"]


async def test_a_job_whose_guest_crashes_says_so(stable, guests):
    stable.sim.runners.lost_after = 1
    await stable.start()
    panic = "echo c | sudo tee /proc/sysrq-trigger"
    job = stable.sim.queue(stable.repo, ["build"], script=panic)
    await eventually(lambda: job.conclusion, BOOT)
    await guests.until_clean()
    assert "The guest's kernel crashed." in await until_shown(stable, job, "ended_by")
    assert "sysrq triggered crash" in (await stable.cli("runners", "logs", job.runner.name)).stdout


async def test_a_guest_that_never_boots_ends_at_the_deadline_with_its_console(stable, guests):
    image = stable.folder / "hangs.img"
    sector = (PRINT_AND_HANG + b"Waiting for the root disk\r\n").ljust(510, b"\0") + b"\x55\xaa"
    image.write_bytes(sector.ljust(2**20, b"\0"))
    await stable.start(hosts={"vms": {"image": str(image), "start_timeout": "10s"}})
    job = stable.sim.queue(stable.repo, ["build"])
    [(name, hypervisor)] = (await eventually(guests.hypervisors)).items()
    await eventually(lambda: not hypervisor.is_running(), 60)

    [failure, *_] = await eventually(lambda: re.findall("not listening after 10s.*", stable.log))
    assert "has not finished booting" in failure and "Waiting for the root disk" in failure
    stable.sim.runs.cancel(job.run)
    await guests.until_clean()
    assert "Waiting for the root disk" in (await stable.cli("runners", "logs", name)).stdout


async def test_a_job_reaches_the_proxy_and_the_download_cache_but_not_their_origin(stable, guests):
    """All three are on this machine's loopback. The proxy brings a library that Node needs."""
    program("node")
    stable.sim.releases.packs_node = True
    store = stable.sim.blobs
    store.put("/library", Path(LIBSTDCXX).read_bytes())
    store.put("/file", CONTENT)
    library = store.sign("/library")
    python = f"import urllib.request as web; web.urlretrieve({library!r}, 'libstdc++.so.6')"
    node = f"require('http').get({store.sign('/file')!r}, (reply) => reply.pipe(process.stdout))"
    script = f"""
        python3 -c {shlex.quote(python)} 2>&1 | grep -o 'Connection refused' | head -n 1
        env -u no_proxy -u NO_PROXY python3 -c {shlex.quote(python)}
        for _ in cold warm; do
            LD_LIBRARY_PATH=$PWD "$RUNNER_TEMP/../../externals/node20/bin/node" \\
                -e {shlex.quote(node)} | sha256sum | cut -d ' ' -f 1
        done
    """
    async with tinyproxy(stable.folder) as proxy:
        (stable.folder / "proxy").write_text(proxy.url)
        await stable.start(network={"proxy_file": "proxy"}, downloads={"hosts": [store.host]})
        job = await working(stable, script)
        assert job.output.splitlines() == ["Connection refused", DIGEST, DIGEST]
        assert proxy.requests == [f"GET {library} HTTP/1.1"]
    await ends_well(stable, job)
    await guests.until_clean()
    downloads = await until_shown(stable, job, "downloads")
    assert downloads == {"cached_bytes": len(CONTENT), "fetched_bytes": len(CONTENT)}
