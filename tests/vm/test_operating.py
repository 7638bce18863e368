"""What an operator meets of a VM host: the doctor, `hosts check`, set-up, pages and uninstall."""

# ruff: noqa: F811

import asyncio
import os
import signal
import tempfile
import tomllib
import zipfile

import pytest
import tomlkit

from app.backends.vm import checks, qemu
from app.cli.units import systemd_unit
from app.model.host import Platform
from app.settings import Settings
from app.web.setup import machine as survey
from tests.setup.test_steps import HOST, visitor  # noqa: F401
from tests.ssh.machines import Machine, script
from tests.support.cli import Cli
from tests.support.stable import QUIET_HOST
from tests.support.waiting import eventually
from tests.support.web import Document, read_token
from tests.vm.qemu import processes_in, small_host
from tests.vm.tart_rig import TART_HOST, mac  # noqa: F401

REMOTE = "registry.example/macos:latest"
SMALL = {"cpus": 0.5, "memory": "128MiB"}


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """The trials' folders go here. No test may leave one, or a process in one."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    left = processes_in(folder)
    for process in left:
        process.kill()
    assert not left and not trials_in(folder)


def trials_in(folder):
    return list(folder.glob(f"{checks.FOLDER_PREFIX}*"))


@pytest.fixture
def doctor(tmp_path):
    """Runs the doctor with no daemon, and returns the rows of one subject."""

    def run(host, subject="host vms", **pools):
        pools = pools or {"build": {}}
        tree = {"state_dir": "state", "hosts": {"vms": QUIET_HOST | host}, "pools": pools}
        (path := tmp_path / "stablehand.toml").write_text(tomlkit.dumps(tree))
        rows = Cli(path)("doctor", "--json").json["findings"]
        return [row for row in rows if row["check"] == subject]

    return run


def fault_in(rows):
    (row,) = (row for row in rows if row["level"] in ("problem", "warning"))
    return row


def has_booted(rows):
    is_well = all(row["level"] in ("ok", "note") for row in rows)
    return is_well and any("booted in" in row["detail"] for row in rows)


def on_the_mac(stable, mac, **host):
    stable.env |= mac.env | {"TMPDIR": os.environ["TMPDIR"]}
    stable.configure(hosts={"local": None, "mini": TART_HOST | QUIET_HOST | SMALL | host})


@pytest.mark.slow
def test_a_real_guest_boots_and_emulation_gets_a_note(doctor, tmp_path):
    rows = doctor(small_host())
    assert has_booted(rows)
    assert [row["topic"] for row in rows if row["level"] == "note"] == ["emulated"]
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("printed", "sign"),
    [
        ("", "printed nothing in"),
        ("SeaBIOS\\nBooting from Hard Disk...\\n", "printed nothing in"),
        ("KVM internal error. Suberror: 1", '"KVM internal error"'),
    ],
)
def test_a_kvm_that_exists_and_does_not_work_is_named(doctor, tmp_path, monkeypatch, printed, sign):
    host = small_host(emulate=False, start_timeout="20s")
    script(tmp_path / "bin/qemu-system-x86_64", f"printf '{printed}'; exec sleep 600")
    monkeypatch.setattr(qemu, "_PATH", f"{tmp_path}/bin:{qemu._PATH}")
    monkeypatch.setattr(qemu, "KVM", tmp_path / "kvm")
    assert "cannot be opened" in fault_in(doctor(host))["detail"]
    qemu.KVM.touch()
    monkeypatch.setattr(checks, "SILENCE_DEADLINE", 600 if "KVM" in printed else 2)
    fault = fault_in(doctor(host))
    assert "/dev/kvm exists, but does not work" in fault["detail"] and sign in fault["detail"]
    assert "nested virtualization" in fault["fix"] and "emulate = true" in fault["fix"]


def test_a_missing_image_and_one_that_never_answers_are_named(doctor, tmp_path):
    host = small_host(image=str(image := tmp_path / "blank.img"), start_timeout="2s")
    assert f"there is no file {image}" in fault_in(doctor(host))["detail"]
    image.write_bytes(bytes(2**20))
    assert "cloud" in fault_in(doctor(host))["fix"]


def test_each_pools_image_is_booted_and_no_vm_stays(doctor, mac):
    mac.add("xcode")
    pools = {"a": {}, "b": {"image": "xcode"}, "c": {"cpus": 1}, "d": {"image": "typo"}}
    rows = doctor(TART_HOST, **pools)
    assert "for macOS on ARM64" in rows[0]["detail"]
    assert "typo cannot be used" in fault_in(rows)["detail"]
    assert [call[1] for call in mac.calls("clone")] == ["macos", "xcode"]
    assert mac.vms() == ["macos", "ubuntu", "xcode"]


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        ("locked-keychain", "login keychain is locked"),
        ("softnet-lacks-root", "chmod u+s"),
        ("never-boots", "Tart's guest agent"),
    ],
)
def test_a_macs_faults_are_named(doctor, mac, fault, fix):
    mac.fault(fault)
    timeout = "2s" if fault == "never-boots" else "5m"
    assert fix in fault_in(doctor(TART_HOST | {"start_timeout": timeout}))["fix"]
    assert not mac.clones()


async def test_a_mac_whose_two_places_are_taken_has_no_fault(doctor, mac):
    await mac.run("one"), await mac.run("two")
    *_, last = rows = await asyncio.to_thread(doctor, TART_HOST)
    assert (last["level"], last["topic"]) == ("note", "no-place")
    assert "problem" not in {row["level"] for row in rows} and not mac.calls("clone")
    assert has_booted(await asyncio.to_thread(doctor, TART_HOST | {"image": "ubuntu"}))


def test_a_public_repos_forks_get_advice_on_isolation(doctor, mac):
    def advice(host, **pool):
        rows = doctor(host, "pool ci", ci={"allow_forks": "approved", **pool})
        return " ".join(row["fix"] for row in rows)

    assert 'backend = "vm"' in advice({"root": "runners", "trust_jobs": True}, allow_public=True)
    assert "private_networks = false" in advice(TART_HOST, allow_public=True)
    assert not advice(TART_HOST | {"private_networks": False}, allow_public=True)
    assert not advice(TART_HOST)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_an_interrupted_doctor_leaves_no_guest(stable, mac, temporary, number):
    on_the_mac(stable, mac)
    mac.fault("never-boots")
    stable.forked = False  # Only the real program is interrupted as from a terminal.
    running = await stable._spawn(["doctor"], stable.log_path, stable.log_path)
    await eventually(lambda: mac.calls("exec"), 60)
    stable.forked = True
    stable.configure(hosts={"mini": {"start_timeout": "1s"}})
    assert "did not answer" in (await stable.cli("doctor")).stdout
    assert len(mac.clones()) == 1  # A trial that is under way is not taken for an abandoned one.
    running.send_signal(number)
    await running.wait()
    if number == signal.SIGKILL:
        await stable.cli("doctor")
    assert not mac.clones() and not trials_in(temporary)


async def test_a_daemon_boots_a_guest_only_when_asked_and_until_one_has_worked(stable, mac):
    on_the_mac(stable, mac)
    await stable.start()
    assert "Boot a guest" in await stable.get("/doctor")
    await stable.get("/api/v1/doctor")
    for path in ("/doctor", "/api/v1/doctor/guests"):
        assert (await stable.request("POST", path, token=read_token(stable))).status == 403
    assert not mac.calls("run")

    mac.fault("locked-keychain")
    page = await stable.call("POST", "/doctor")
    assert "login keychain is locked" in page and "tried on host mini" in page
    told = await stable.cli("doctor")
    assert told.returncode == 1 and "Failed to generate keypair" in told.stdout
    mac.fault("locked-keychain", present=False)
    assert "booted in" in await stable.call("POST", "/doctor")

    job = stable.sim.queue(stable.repo, ["build"])
    await eventually(lambda: job.conclusion, 60)
    boots = len(mac.calls("run"))
    assert "Its guests have booted" in (await stable.cli("doctor")).stdout
    assert len(mac.calls("run")) == boots


@pytest.mark.parametrize("over_ssh", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_from_the_first_pull_to_uninstall(stable, mac, tmp_path, over_ssh):
    async def card():
        return Document((await stable.get("/hosts/mini")).replace("><", "> <")).text

    async def shows(text):
        async def is_shown():
            return text in await card()

        await eventually(is_shown, 60)

    with Machine(tmp_path / "far") as far:
        mac.serve_as(far.home)
        mac.publish(REMOTE)
        for folder in (mac.bin, far.home / "bin"):
            (folder / "softnet").unlink()
        on_the_mac(stable, mac, image=REMOTE, softnet=False, **(far.way_in if over_ssh else {}))
        assert "has not been pulled" in (await stable.cli("doctor")).stdout
        assert not mac.calls("pull")

        await mac.run("theirs")
        mac.fault("slow-pull")
        await stable.start()
        await shows(f"pulling {REMOTE}: 42%")
        mac.fault("slow-pull", present=False)
        await shows("Ready")
        assert "booted in" in (await stable.cli("doctor")).stdout
        await stable.stop()
        pulls = len(mac.calls("pull"))
        assert "booted in" in (await stable.cli("doctor")).stdout
        assert len(mac.calls("pull")) == pulls

        await stable.start(pools={"build": {"min": 1, "repos": ["acme/web"]}})
        await stable.until_runners(1, "idle")
        await shows("macOS guests 1 of 1")
        assert "others run 1" in await card()
        assert "private_networks" in await stable.get("/settings?q=mini")
        for command in ("config check", "caches list", f"backup {tmp_path}/saved.zip"):
            done = await stable.cli(*command.split())
            assert done.returncode == 0 and "did not answer" not in done.stdout
        assert not [n for n in zipfile.ZipFile(tmp_path / "saved.zip").namelist() if "vms" in n]

        done = await stable.cli("uninstall", "--yes")
        assert done.returncode == 0 and "its virtual machines" in done.stdout, done
        assert mac.vms() == ["macos", "theirs", "ubuntu"] and mac.hypervisor("theirs")
        assert not [*stable.state_dir.glob("vms/*"), *far.state.glob("*/*/vms/*")]
        assert not stable.sim.runners.present


def test_hosts_check_boots_a_guest_and_prints_lines_that_load(mac, tmp_path):
    def check(*more):
        words = ("hosts", "check", far.ssh, "--ssh-config-file", far.config, *more)
        return Cli(tmp_path / "absent.toml")(*words)

    with Machine(tmp_path / "mini") as far:
        mac.serve_as(far.home)
        far.install("import app.settings.hosts as h; h.VmHost.hypervisor = 'tart'")
        before = set(far.home.rglob("*"))
        assert "add --image" in check().out
        found = check("--image", "macos", "--json").json
        assert has_booted(found["findings"])
        host = Settings.model_validate(tomllib.loads(found["config"])).hosts["mini"]
        assert (host.backend, host.image, host.ssh) == ("vm", "macos", far.ssh)
        mac.fault("locked-keychain")
        refused = check("--image", "macos")
        assert refused.code == 1 and f"On {far.ssh}: The Mac's login keychain" in refused.out
        assert "Failed to generate keypair" in refused.out and "[hosts" not in refused.out
        assert set(far.home.rglob("*")) == before and not mac.clones()


async def test_set_up_saves_a_vm_host_once_its_guest_boots(mac, visitor, monkeypatch):
    async def save(image):
        return await visitor.go("/setup/host", HOST | {"choice": "vm", "image": image})

    monkeypatch.setattr(survey, "this_platform", lambda: Platform("macOS"))
    monkeypatch.setattr("app.settings.hosts.VmHost.hypervisor", "tart")
    assert "A clean Mac for each job" in await visitor.up_to_the_host()
    assert "Image: fill it in" in await save("")
    assert "Tart has no VM of that name" in await save("<b>typo") and "<b>t" not in visitor.html
    mac.fault("locked-keychain")
    assert "login keychain is locked" in await save("macos")
    assert "hosts" not in visitor.config
    mac.fault("locked-keychain", present=False)
    await save("macos")
    assert visitor.config["hosts"]["local"] == {"backend": "vm", "image": "macos", "ceiling": 2}


async def test_on_linux_set_up_offers_guests_only_with_kvm(visitor, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "this_platform", lambda: Platform("Linux"))
    monkeypatch.setattr(survey, "KVM", tmp_path / "kvm")
    assert 'value="vm"' not in await visitor.up_to_the_host()
    survey.KVM.touch()
    assert "In virtual machines" in await visitor.go("/setup/host")


def test_the_service_takes_nothing_from_guests():
    lines = systemd_unit(["stablehand"], {}, "ci").splitlines()
    assert not [line for line in lines if line.startswith(("Private", "Device", "Restrict"))]
    assert "KillMode=process" in lines
