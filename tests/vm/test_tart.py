# ruff: noqa: F811
"""The Tart driver, against the stand-in `tart`."""

import asyncio
import hashlib
import secrets
import shutil
import tarfile

import pytest

from app.backends.vm import tart
from app.backends.vm.driver import Hardware, driver_for
from app.model.host import Platform
from app.model.instance import Phase
from app.network import Network
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import Settings
from tests.backends.processes import PUPPET, archive_of, reaches
from tests.backends.test_contract import ready
from tests.support.waiting import eventually
from tests.vm.tart_rig import TART_HOST, mac, on_tart  # noqa: F401

REMOTE = "ghcr.example/acme/macos:latest"
SIZE = Hardware(2, 4 * 2**30, 50 * 10**9)


class Host:
    def __init__(self, folder, name="mini", install_id="one", neighbours=(), **settings):
        hosts = dict.fromkeys((name, *neighbours), TART_HOST | settings)
        tree = Settings.model_validate({"state_dir": folder, "hosts": hosts})
        config = HostConfig.of(name, tree, install_id)
        self.folder, self.guests = folder / install_id / name, []
        self.driver = driver_for(lambda: config, self.folder)

    async def clone(self, name, image="macos", size=SIZE):
        self.guests.append(guest := self.folder / "guests" / name)
        guest.mkdir(parents=True)
        await self.driver.clone(guest, await self.driver.find(image), size)
        return guest, self.driver.boot(guest, size, None).hypervisor[-1]

    async def places(self):
        return await self.driver.macos_places(lambda: self.guests)


@pytest.fixture
def host(mac, tmp_path):
    return Host(tmp_path)


@pytest.fixture
def uncached(monkeypatch):
    monkeypatch.setattr(tart, "COUNT_LIFETIME", 0)


def test_what_is_missing_is_named_and_homebrews_folder_is_searched(host, mac, monkeypatch):
    monkeypatch.setenv("PATH", str(mac.folder / "nowhere"))
    monkeypatch.setattr(tart, "_HOMEBREW", str(mac.bin))
    assert host.driver.lacks() is None
    (mac.bin / "softnet").unlink()
    assert "Softnet is not installed" in host.driver.lacks()
    assert Host(mac.folder, softnet=False).driver.lacks() is None
    (mac.bin / "tart").unlink()
    assert "needs a Mac" in host.driver.lacks()
    monkeypatch.setattr("sys.platform", "darwin")
    assert "brew install cirruslabs/cli/tart" in host.driver.lacks()


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (
            {},
            "--net-softnet --net-softnet-allow "
            "10.0.0.0/8,100.64.0.0/10,172.16.0.0/12,192.168.0.0/16",
        ),
        ({"private_networks": False}, "--net-softnet"),
        ({"softnet": False}, ""),
    ],
)
def test_the_settings_choose_the_network_and_nothing_is_shared(mac, settings, options):
    boot = Host(mac.folder, **settings).driver.boot(mac.folder / "r1", SIZE, mac.folder / "package")
    run = [
        "tart",
        "run",
        "--no-graphics",
        "--no-clipboard",
        "--no-audio",
        *options.split(),
        "stablehand+one+mini+r1",
    ]
    assert (boot.hypervisor, boot.environment["TART_HOME"]) == (run, str(mac.home))


async def test_a_local_image_has_a_platform_and_must_exist_and_be_shut_down(host, mac):
    assert (await host.driver.find("macos")).platform == Platform("macOS", "ARM64")
    assert (await host.driver.find("ubuntu")).platform == Platform("Linux", "ARM64")
    for typo in ("macso", "--help"):
        with pytest.raises(BackendError, match=r"no VM of that name.* it has macos, ubuntu$"):
            await host.driver.find(typo)
    await mac.run("macos")
    with pytest.raises(BackendError, match=r"it is running.* Shut it down"):
        await host.driver.find("macos")


async def test_a_clone_gets_its_size_and_its_disk_only_grows(host, mac):
    image = mac.config_of("macos")
    mac.add("sparse", Disk=20, true_disk=100)
    for name, source, asked, given in [
        ("grown", "macos", 80, 80),
        ("kept", "macos", 10, 50),
        ("large", "sparse", 80, 20),
    ]:
        _, vm = await host.clone(name, source, Hardware(3, 6 * 2**30, asked * 10**9))
        assert [mac.config_of(vm)[key] for key in ("CPU", "Memory", "Disk")] == [3, 6144, given]
    assert mac.config_of("macos") == image


@pytest.mark.parametrize(
    ("minimum", "words"),
    [({"least_cpus": 4}, "`cpus` to 4"), ({"least_memory": 8192}, "`memory` to 8GiB")],
)
async def test_a_size_below_the_images_minimum_names_the_setting(host, mac, minimum, words):
    mac.add("macos", **minimum)
    with pytest.raises(BackendError, match=f"the image needs a larger guest.* {words}$"):
        await host.clone("r1")
    await host.driver.delete(host.guests[0])
    assert mac.clones() == []


async def test_a_vm_that_exists_is_neither_replaced_nor_deleted_after_the_refusal(host, mac):
    mac.add(vm := "stablehand+one+mini+r1", version=7)
    with pytest.raises(BackendError, match="already"):
        await host.clone("r1")
    await host.driver.delete(host.guests[0])
    assert mac.config_of(vm)["version"] == 7


async def test_a_remote_image_is_renewed_when_its_tag_moves_and_evicts_nothing(host, mac):
    for name in (REMOTE, theirs := "ghcr.example/theirs:1"):
        mac.publish(name)
    mac.tart("pull", theirs)
    mac.fault("disk-is-short")
    assert await host.driver.find(REMOTE) is None
    for _ in range(2):
        await host.driver.pull(REMOTE, print)
    old = await host.driver.find(REMOTE)
    assert len(mac.calls("clone")) == 1
    mac.publish(REMOTE, version=2)
    await host.driver.pull(REMOTE, print)
    new = await host.driver.find(REMOTE)
    assert [mac.config_of(image.source)["version"] for image in (old, new)] == [1, 2]
    await host.driver.prune([REMOTE], tuple)
    assert mac.clones() == [new.source]
    await host.driver.prune([], tuple)
    assert (mac.clones(), await host.driver.find(REMOTE)) == ([], None)
    assert mac.tart("fqn", theirs).returncode == 0


async def test_a_pull_shows_progress_and_ends_when_it_is_cancelled(host, mac):
    mac.publish(REMOTE)
    mac.fault("slow-pull")
    seen = []
    pull = asyncio.create_task(host.driver.pull(REMOTE, seen.append))
    await eventually(lambda: seen == ["0%", "42%"])
    assert mac.running("pull")
    pull.cancel()
    await asyncio.wait([pull])
    assert (mac.running("pull"), await host.driver.find(REMOTE)) == ([], None)


async def test_a_failed_pull_has_tarts_words_and_an_image_pulled_by_hand_serves(host, mac):
    for name, words in ((REMOTE, "code: 404"), ("/images/a.qcow2", "failed to parse remote name")):
        with pytest.raises(BackendError, match=words):
            await host.driver.pull(name, print)
    mac.publish(REMOTE)
    mac.tart("pull", REMOTE)
    mac.fault("offline")
    with pytest.raises(BackendError, match=r"^The Internet connection"):
        await host.driver.pull(REMOTE, print)
    assert await host.driver.find(REMOTE)


async def test_the_package_is_a_plain_archive_that_keeps_links_and_modes(host, tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "run.sh").touch(0o700)
    (package / "link").symlink_to("run.sh")
    await host.driver.pack(package, tmp_path / "packed")
    with tarfile.open(tmp_path / "packed", "r:") as archive:
        assert archive.getmember("./run.sh").mode == 0o700
        assert archive.getmember("./link").linkname == "run.sh"


async def test_only_this_hosts_stopped_strays_are_pruned(host, mac):
    await host.clone("guest")
    others = ("one+mini-2+r1", "one+min+r1", "two+mini+r1", "one+mini+named-as-an-image")
    for name in (*others, "one+mini+stray"):
        mac.add(f"stablehand+{name}")
    await mac.run("stablehand+one+mini+running")
    mac.fault("lists-as-stopped")
    before = set(mac.vms())
    await host.driver.prune([f"stablehand+{others[-1]}"], lambda: host.guests)
    assert before - set(mac.vms()) == {"stablehand+one+mini+stray"}


async def test_a_guest_that_is_launched_during_a_prune_is_kept(host, mac):
    mac.add(vm := "stablehand+one+mini+new")
    await host.driver.prune([], lambda: [host.folder / "new"] if mac.calls("list") else [])
    assert mac.clones() == [vm]


async def test_a_vm_that_ignores_a_stop_and_is_listed_as_stopped_is_deleted(host, mac):
    guest, vm = await host.clone("r1")
    running = await mac.run(vm)
    mac.fault("ignores-stop")
    mac.fault("lists-as-stopped")
    for _ in range(2):
        await host.driver.delete(guest)
    assert (mac.clones(), running.wait()) == ([], -9)


async def test_a_vm_that_cannot_be_killed_is_an_error_until_it_can(host, mac, monkeypatch):
    guest, vm = await host.clone("r1")
    await mac.run(vm)
    mac.fault("unkillable")
    with monkeypatch.context() as patch, pytest.raises(BackendError, match="does not stop"):
        patch.setattr(tart, "STOP_DEADLINE", 0.1)
        await host.driver.delete(guest)
    mac.fault("unkillable", present=False)
    await host.driver.delete(guest)
    assert mac.clones() == []


async def test_a_command_that_hangs_is_an_error(host, mac, monkeypatch):
    monkeypatch.setattr(tart, "COMMAND_DEADLINE", 0.1)
    (mac.bin / "tart").write_text(f"#!/bin/sh\nexec {shutil.which('sleep')} 60\n")
    with pytest.raises(BackendError, match="`tart list` did not end in time"):
        await host.places()


@pytest.mark.usefixtures("uncached")
@pytest.mark.parametrize(
    ("vm", "system", "places"),
    [
        ("theirs", "darwin", 1),
        ("theirs", "linux", 2),
        ("stablehand+two+mini+r1", "darwin", 1),
        ("stablehand+one+mini+guest", "darwin", 2),
        ("stablehand+one+mini+stray", "darwin", 1),
        ("stablehand+one+second+r1", "darwin", 2),
        ("stablehand+one+former+r1", "darwin", 1),
    ],
)
async def test_macos_guests_count_unless_the_planner_counts_them(mac, vm, system, places):
    host = Host(mac.folder, neighbours=["Second"])
    host.guests.append(host.folder / "guest")
    running = await mac.run(vm, OS=system)
    assert await host.places() == places
    mac.tart("stop", vm)
    assert (running.wait(), await host.places()) == (0, 2)


async def test_the_count_is_kept_for_a_moment(host, mac, monkeypatch):
    monkeypatch.setattr(tart, "COUNT_LIFETIME", 600)
    assert [await host.places() for _ in range(5)] == [2] * 5
    assert len(mac.calls("list")) == 1


@pytest.mark.usefixtures("uncached")
async def test_a_refusal_by_macos_takes_the_unexplained_places_for_a_while(host, mac, monkeypatch):
    mac.fault("unlisted-guest")
    first, vm = await host.clone("r1")
    await mac.run(vm)
    second, vm = await host.clone("r2")
    (second / "console").write_text(refusal := mac.tart("run", vm).stderr)
    assert "two macOS guests at most" in host.driver.explain(refusal)
    await host.driver.delete(second)
    assert await host.places() == 1
    await host.driver.delete(first)
    assert await host.places() == 1
    monkeypatch.setattr(tart, "UNSEEN_LIFETIME", 0)
    assert await host.places() == 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [("locked-keychain", "security unlock-keychain"), ("softnet-lacks-root", "chmod u+s")],
)
def test_a_refusal_to_start_is_explained(host, mac, fault, words):
    mac.fault(fault)
    refused = mac.tart("run", "--net-softnet", "macos")
    assert words in host.driver.explain(refused.stdout + refused.stderr)
    assert host.driver.explain("Stopping VM...") is None


async def test_the_runner_arrives_whole_through_the_shell_and_reaches_the_proxy(on_tart):
    rig, ballast, awkward = on_tart, secrets.token_hex(3 * 10**6), "a 'b' \"c\" $(id) \\ ${base} ü"
    rig.release = rig.publish("2.337.0", archive_of(PUPPET | {"ballast": ballast}))

    def answer(_, writer):
        writer.write(b"the proxy\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as proxy, ready(rig) as backend:
        rig.network = Network(proxy=f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        await backend.start(rig.spec("r1", {"AWKWARD": awkward}))
        checksum = await rig.ask("r1", "sha256sum <ballast")
        assert checksum.split()[0] == hashlib.sha256(ballast.encode()).hexdigest()
        assert await rig.ask("r1", 'printf %s "$AWKWARD"') == awkward
        assert await rig.ask("r1", "echo $https_proxy") != rig.network.proxy
        through = "bash -c 'head -n 1 </dev/tcp/127.0.0.1/${https_proxy##*:}'"
        assert await rig.ask("r1", through) == "the proxy"
        await backend.stop("r1")


async def test_a_guest_that_a_person_stops_and_deletes_has_ended(on_tart, mac):
    async with ready(on_tart) as backend:
        await backend.start(on_tart.spec("r1"))
        await on_tart.take_job("r1")
        await reaches(backend, "r1", Phase.WORKING)
        for command in ("stop", "delete"):
            assert mac.tart(command, *mac.clones()).returncode == 0
        ended = await reaches(backend, "r1", Phase.EXITED)
        await backend.stop("r1")
    assert (ended.exit_code, ended.in_job, await on_tart.traces("r1")) == (None, True, [])
    assert "stopped while its runner was running" in ended.problem


async def test_the_stand_in_has_tarts_errors_and_replaces_a_vm_silently(mac):
    mac.fault("never-boots")
    await mac.run("macos")
    for call, code, words in [
        ("get --format json none", 2, 'the specified VM "none" does not exist'),
        ("stop ubuntu", 2, 'VM "ubuntu" is not running'),
        ("exec ubuntu true", 2, 'VM "ubuntu" is not running'),
        ("run macos", 2, 'VM "macos" is already running!'),
        ("delete macos ubuntu", 1, 'VM "macos" is running'),
        ("ip ubuntu", 1, "no IP address found, is your VM running?"),
        ("exec macos true", 1, "Failed to connect to the VM using its control socket"),
        ("run --detach ubuntu", 64, "Error: "),
        ("clone macos ubuntu", 0, ""),
    ]:
        done = mac.tart(*call.split())
        assert (done.returncode, done.stderr[: len(words)]) == (code, words)
    assert mac.config_of("ubuntu")["OS"] == "darwin"
