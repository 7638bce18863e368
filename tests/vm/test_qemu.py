# ruff: noqa: F811
"""What real QEMU guests are given, what they can reach, and how they end."""

import asyncio
import hashlib
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web

from app.backends.vm import images
from app.model.instance import Phase
from app.scaler.hosts.backend import BackendError
from tests.backends.processes import instance, reaches
from tests.backends.test_contract import is_gone, ready
from tests.support.waiting import eventually
from tests.vm.qemu import PATIENCE, on_qemu  # noqa: F401

slow = pytest.mark.slow
DISK = (bytes(510) + b"\x55\xaa").ljust(2**20, b"\0")
AWKWARD = "a 'b' \"c\" $(id) `id` \\ ${base}\nü"


@pytest.fixture
def rig(on_qemu):
    return on_qemu


async def ended(backend, name):
    async def has_ended():
        found = await instance(backend, name)
        return found.phase is Phase.EXITED and found

    return await eventually(has_ended, PATIENCE)


async def report_with(backend, field):
    async def reported():
        return getattr(await backend.report(), field)

    return await eventually(reported)


def checksum(path):
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "md5").hexdigest()


@slow
async def test_a_guest_has_its_size_and_its_secret_and_cannot_reach_the_hosts_loopback(rig):
    image, reached = checksum(rig.host["image"]), []
    service = await asyncio.start_server(lambda _, writer: reached.append(writer), "127.0.0.1")
    port = service.sockets[0].getsockname()[1]
    build = replace(rig.build, memory=384 * 2**20, disk=3 * 2**30)
    async with service, ready(rig) as backend:
        await backend.start(rig.spec("one", {"AWKWARD": AWKWARD}, build=build))
        assert await rig.ask("one", "id -un; sudo id -u; nproc") == "runner\n0\n1"
        assert (
            300_000
            < int(await rig.ask("one", "awk '/MemTotal/ { print $2 }' /proc/meminfo"))
            < 394_000
        )
        assert int(await rig.ask("one", "cat /sys/block/vda/size")) * 512 == build.disk
        assert await rig.ask("one", 'printf %s "$AWKWARD"') == AWKWARD
        # A step must be able to die of SIGINT, which is how the runner cancels it.
        assert (
            int(await rig.ask("one", "awk '/SigIgn/ { print $2 }' /proc/self/status"), 16) & 2 == 0
        )

        secret = "jit-secret-of-one"
        assert await rig.ask("one", "echo $ACTIONS_RUNNER_INPUT_JITCONFIG") == secret
        assert await rig.ask("one", "cat /proc/*/cmdline | grep -ac 'jit-secre[t]'") == "0"
        for process in rig.processes("one"):
            assert secret not in f"{process.cmdline()} {process.environ()}"
        assert subprocess.run(["grep", "-rq", secret, rig.state]).returncode == 1

        # These are QEMU's name for its loopback, and slirp4netns' names for the host's.
        for address in ("10.0.2.2", "10.0.3.2"):
            said = await rig.ask(
                "one", f"timeout 3 bash -c ': </dev/tcp/{address}/{port}'; echo $?"
            )
            assert not said.endswith("\n0") and said != "0", address
        assert not reached
        [qemu] = rig.processes("one", "qemu")
        assert "0000FEA9" in Path(f"/proc/{qemu.pid}/net/route").read_text()

        assert (
            await rig.ask("one", 'test "$(sudo printenv http_proxy)" = "$http_proxy" && echo kept')
            == "kept"
        )
        await rig.tell("one", "echo '::stablehand use  5'; echo '::stablehand exit x'")
        await rig.take_job("one")
        await rig.ask("one", "x=$(head -c 40M /dev/zero | tr '\\0' x); sleep 2")
        used = (await instance(backend, "one")).activity
        assert used.cpu_s > 0
        assert 40e6 < used.peak_memory_bytes <= build.memory
        await rig.ask("one", "echo made >~/left")
        await rig.tell("one", "yes flood | head -c 2M; exit 0")
        assert (await ended(backend, "one")).took_job
        assert (rig.state / "vms/one/vms/guests/one/output").stat().st_size < 400_000
        await backend.stop("one")

        await backend.start(rig.spec("two"))
        assert await rig.ask("two", "ls ~") == "stablehand"
        await backend.stop("two")
    assert checksum(rig.host["image"]) == image


@slow
async def test_a_guest_that_crashes_or_will_not_stop_ends_all_the_same(rig):
    async with ready(rig) as backend:
        await backend.start(rig.spec("crashes"))
        await rig.take_job("crashes")
        await reaches(backend, "crashes", Phase.WORKING)
        await rig.tell("crashes", "echo c | sudo tee /proc/sysrq-trigger")
        crashed = await ended(backend, "crashes")
        assert (crashed.exit_code, crashed.in_job) == (None, True)
        assert crashed.problem == "The guest's kernel crashed."
        assert "sysrq triggered crash" in (await backend.logs("crashes")).diagnostics
        await backend.stop("crashes")

        await backend.start(rig.spec("lies"))
        await rig.tell("lies", "echo unshare: | sudo tee /dev/ttyS0; sudo busybox poweroff -f")
        assert (await ended(backend, "lies")).problem.startswith("The virtual machine stopped")
        await backend.stop("lies")

        await backend.start(rig.spec("orphan"))
        await rig.listen("orphan")
        for program in ("python", "qemu"):
            [process] = rig.processes("orphan", program)
            process.kill()
        await eventually(lambda: not rig.processes("orphan"))
        await backend.stop("orphan")

        await backend.start(rig.spec("frozen"))
        await rig.listen("frozen")
        for process in rig.processes("frozen"):
            process.suspend()
        await backend.stop("frozen")
        await eventually(lambda: is_gone(rig, backend, "frozen"))


@slow
async def test_a_new_runner_that_cannot_start_is_tried_once_and_the_old_one_serves(rig):
    async with ready(rig) as backend:
        await backend.prepare(rig.publish("2.337.0", "#!/bin/sh\necho Needs GLIBC_9; exit 1\n"))
        await backend.start(rig.spec("first"))
        assert "Needs GLIBC_9" in (await ended(backend, "first")).output
        rejected = (await backend.report()).rejected
        assert (rejected.version, rejected.serving) == ("2.337.0", "2.336.0")
        assert rejected.cause == "Needs GLIBC_9"
        await backend.start(rig.spec("second"))
        assert await rig.ask("second", "cat version") == "2.336.0"
        await backend.prepare(rig.publish("2.338.0"))
        await backend.start(rig.spec("third"))
        assert await rig.ask("third", "cat version") == "2.338.0"
        await backend.instances()
        assert (await backend.report()).rejected is None


async def test_a_disk_that_does_not_boot_shows_its_console(rig, tmp_path):
    (blank := tmp_path / "blank, with a comma.img").write_bytes(bytes(2**20))
    rig.configure(image=str(blank))
    async with ready(rig) as backend:
        await backend.start(rig.spec("blank"))

        async def explained():
            return "no boot loader" in (await instance(backend, "blank")).problem

        await eventually(explained)
        assert "No bootable device" in (await backend.logs("blank")).output
        await backend.stop("blank")
        await eventually(lambda: is_gone(rig, backend, "blank"))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("/nowhere/debian.qcow2", "there is no file /nowhere/debian.qcow2"),
        ("debian.qcow2", "write a whole path"),
        ("{missing}", "404"),
        ("{page}", "leads to a web page"),
        ("{backed}", "holds its own data"),
    ],
)
async def test_an_image_that_cannot_be_had_blocks_the_host_with_its_cause(
    rig, tmp_path, image, cause
):
    async def page(_request):
        return web.Response(text="<h1>Images</h1>", content_type="text/html")

    backed = tmp_path / "backed.qcow2"
    command = ["qemu-img", "create", "-qf", "qcow2", "-b", rig.host["image"], "-F", "raw", backed]
    subprocess.run(command, check=True)
    urls = {"missing": None, "page": page, "backed": backed.read_bytes()}
    rig.configure(image=image.format(**{name: rig.serve(name, r) for name, r in urls.items()}))
    async with rig.backend() as backend:
        await backend.prepare(rig.release)
        assert cause in await report_with(backend, "blocked")
        with pytest.raises(BackendError, match=cause):
            await backend.start(rig.spec("one"))
        assert (await backend.instances(), await rig.traces("one")) == ([], [])


async def test_a_pull_shows_its_progress_and_another_pools_missing_image_stops_nothing(rig):
    may_finish = asyncio.Event()

    async def slowly(request):
        reply = web.StreamResponse(headers={"Content-Length": str(4 * 2**20)})
        await reply.prepare(request)
        await reply.write(DISK)
        await may_finish.wait()
        await reply.write(bytes(3 * 2**20))
        return reply

    rig.pools = {"a": {}, "b": {"labels": ["b"], "image": "/nowhere.img"}}
    rig.configure(image=(url := rig.serve("debian.img", slowly)))
    async with rig.backend() as backend:
        assert (await backend.report()).preparing == f"{url} is still to be pulled"
        await backend.prepare(rig.release)

        async def shows(words):
            return (await backend.report()).preparing == words

        await eventually(lambda: shows(f"pulling {url}: 1MB of 4.2MB"))
        may_finish.set()
        await eventually(lambda: shows(None))
        report = await backend.report()
        assert report.blocked is None
        assert ["/nowhere.img" in problem.detail for problem in report.problems] == [True]
        await backend.purge(None)
    assert not list((rig.state / "vms").iterdir())


async def test_a_bad_new_version_of_an_image_is_reported_and_the_old_one_serves(rig, monkeypatch):
    monkeypatch.setattr(images, "REFRESH_INTERVAL", 0.2)
    rig.configure(image=rig.serve("debian.img", DISK))
    async with ready(rig) as backend:
        rig.serve("debian.img", b"Service unavailable")
        [problem] = await report_with(backend, "problems")
        assert "not a disk image" in problem.detail
        report = await backend.report()
        assert (report.blocked, report.preparing) == (None, None)
        assert [path.read_bytes() for path in rig.state.glob("**/images/*.img")] == [DISK]
