import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from app.backends.base import BackendContext
from app.backends.container.docker.engine import EngineFacts
from app.backends.container.docker.machine import LocalMachine
from app.backends.machine import Meter, runner_processes, this_platform
from app.backends.machine.disks import DiskUse
from app.backends.machine.memory import parse_linux, parse_macos
from app.backends.machine.meter import Rate
from app.backends.machine.mounts import mounts_under
from app.backends.machine.processes import is_of_an_earlier_boot, runner_program
from app.backends.machine.trees import parse_ps
from app.capacity.whatif.machines import host_reports
from app.model.host import Platform, Pressure
from app.scaler.hosts.backend import HostConfig
from app.settings import Settings
from tests.support.waiting import eventually

PSI = """\
some avg10={some} avg60=1.20 avg300=0.31 total=9120334
full avg10={full} avg60=0.75 avg300=0.12 total=5520101
"""
VMSTAT = "pgpgin 88123456\npgpgout 1203\npswpin 4312\npswpout 99120\n"
VM_STAT = """\
Mach Virtual Memory Statistics: (page size of 16384 bytes)
Pages free:                               11842.
Pages occupied by compressor:            301188.
Pageins:                               91553021.
Pageouts:                                210456.
Swapins:                                1822904.
Swapouts:                               2410330.
"""


@pytest.mark.parametrize(
    ("some", "full", "pressure"),
    [
        ("0.00", "0.00", Pressure.NORMAL),
        ("9.99", "9.99", Pressure.NORMAL),
        ("31.50", "4.00", Pressure.WARNING),
        ("80.12", "61.07", Pressure.CRITICAL),
    ],
)
def test_linux_pressure_follows_stall_time(some, full, pressure):
    assert parse_linux(PSI.format(some=some, full=full), VMSTAT) == (pressure, 4312)


@pytest.mark.parametrize(
    ("level", "pressure"),
    [("1\n", Pressure.NORMAL), ("2\n", Pressure.WARNING), ("4\n", Pressure.CRITICAL)],
)
def test_macos_counts_swapins_and_not_pageins(level, pressure):
    assert parse_macos(level, VM_STAT) == (pressure, 1822904)


@pytest.mark.parametrize("parse", [parse_linux, parse_macos])
@pytest.mark.parametrize("text", ["", "sysctl: unknown oid\n"])
def test_what_the_kernel_does_not_say_is_unmeasured(parse, text):
    assert parse(text, text) == (None, None)


def test_one_burst_of_swapins_is_spread_over_a_minute_and_then_forgotten():
    rate = Rate()
    rates = [rate.update(now, 5000 if now < 100 else 5600) for now in range(0, 200, 5)]
    assert rates[:2] == [None, None]
    assert max(rates[2:]) == 10
    assert rates[-1] == 0


def test_steady_swapping_reads_at_its_true_rate_however_rarely_it_is_read():
    rate = Rate()
    assert [rate.update(now, 50 * now) for now in (0, 300, 301, 900)] == [None, 50, 50, 50]


def test_a_counter_that_restarts_or_vanishes_is_unmeasured():
    rate = Rate()
    assert [rate.update(0, 900), rate.update(20, 3), rate.update(40, None)] == [None] * 3


async def test_this_machine_is_measured_before_its_runner_folder_exists(tmp_path):
    reading = await Meter().read([(tmp_path / "not" / "yet", DiskUse.RUNNERS)])
    assert reading.free_disk == pytest.approx(shutil.disk_usage(tmp_path).free, rel=0.2)
    assert reading.cores >= 1
    assert reading.load >= 0
    assert 0 < reading.memory_free_percent <= 100
    assert reading.swapins_per_s is None


@pytest.mark.parametrize(
    ("machine", "arch"),
    [("x86_64", "X64"), ("aarch64", "ARM64"), ("arm64", "ARM64"), ("armv7l", "ARM")],
)
def test_the_architecture_is_spelled_as_its_label(monkeypatch, machine, arch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert this_platform().arch == arch


def test_only_a_running_listener_or_worker_is_taken_for_one():
    worker = "/srv/a/bin.2.337.0/Runner.Worker"
    assert runner_program([worker, "spawnclient", "104", "107"]) == Path(worker)
    assert runner_program(["less", worker, ""]) is None
    assert runner_program(["/srv/a/bin/Runner.Listener", "configure"]) is None


async def test_without_proc_a_process_is_known_by_the_program_that_it_runs_now(
    tmp_path, monkeypatch
):
    def hidden(process):
        raise psutil.AccessDenied(process.pid)

    def workers():
        return [one.is_worker for one in runner_processes() if one.folder == tmp_path]

    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil.Process, "cmdline", hidden)  # as another user's is on macOS
    (tmp_path / "bin").mkdir()
    worker = shutil.copy(shutil.which("cat"), tmp_path / "bin/Runner.Worker")
    command = ["sh", "-c", f"read -r _; exec {worker}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as shell:
        assert workers() == []
        shell.stdin.write(b"\n")
        assert await eventually(workers) == [True]


def test_macos_processes_are_read_from_ps():
    listing = "  812   807  61:02.50  84000 Fri Jan  2 03:04:05 2026     Runner.Worker   \n"
    (worker,) = parse_ps(listing)
    assert worker[:7] == (812, 807, "Runner.Worker", 1767323045, 3662.5, 0, 84000 * 1024)


def break_psutil(monkeypatch, *names):
    def fail(*_, **__):
        raise RuntimeError("host_statistics64(HOST_VM_INFO64) syscall failed")

    for name in names:
        monkeypatch.setattr(psutil, name, fail)


@pytest.mark.parametrize("is_macos", [False, True])
async def test_a_reading_that_fails_costs_no_other(monkeypatch, tmp_path, is_macos):
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    break_psutil(monkeypatch, "virtual_memory", "swap_memory", "Process")
    monkeypatch.setattr(psutil, "MACOS", is_macos)
    reading = await Meter().read([(tmp_path, DiskUse.RUNNERS)])
    assert reading.cores and reading.free_disk and reading.load is not None
    assert (reading.memory_free_percent, reading.swap_used) == (None, None)
    assert reading.memory_bytes == (total if is_macos else None)

    settings = Settings.model_validate({"hosts": {"local": {}}})
    assert host_reports(settings, {})["local"].reading.memory_bytes == reading.memory_bytes


async def test_a_local_engine_is_reported_whatever_cannot_be_read(monkeypatch, tmp_path):
    settings = Settings.model_validate({"hosts": {"local": {"backend": "docker"}}})
    machine = LocalMachine(BackendContext(HostConfig.of("local", settings, "one"), None))
    break_psutil(monkeypatch, "virtual_memory", "swap_memory", "boot_time", "pids")
    monkeypatch.setattr(os, "statvfs", psutil.pids)
    report = await machine.report(EngineFacts("id", "Docker", Platform(), 4, 8, tmp_path, False))
    assert (report.reading.cores, report.reading.free_disk) == (4, None)
    assert await machine.booted_at() is None


def test_a_table_that_cannot_be_read_is_an_error_that_callers_expect(monkeypatch, tmp_path):
    break_psutil(monkeypatch, "pids", "disk_partitions", "boot_time")
    monkeypatch.setattr(psutil, "LINUX", False)
    for read in (runner_processes, lambda: mounts_under(tmp_path)):
        with pytest.raises(OSError, match="syscall failed"):
            read()
    assert not is_of_an_earlier_boot("Mon Jan  5 10:00:00 2026")
