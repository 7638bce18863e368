"""A small cgroup of a test's own, in which memory can run out without harm to the machine."""

import os
import secrets
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from app.backends.container.docker import configs
from tests.support.needs import need

ROOT = Path("/sys/fs/cgroup")
IS_V2 = (ROOT / "cgroup.controllers").exists()


class Cgroup:
    def __init__(self):
        self.name = f"stablehand-test-{secrets.token_hex(4)}"
        self._limited = set()

    def folder(self, controller):
        return ROOT / self.name if IS_V2 else ROOT / controller / self.name

    def limit_memory(self, size):
        self._write("memory", "memory.max" if IS_V2 else "memory.limit_in_bytes", size)
        with suppress(OSError):  # The kernel may not account for swap.
            swap = ("memory.swap.max", 0) if IS_V2 else ("memory.memsw.limit_in_bytes", size)
            self._write("memory", *swap)

    def limit_cpus(self, cpus):
        self._write("cpu", "cpu.max" if IS_V2 else "cpu.cfs_quota_us", round(cpus * 100_000))

    def limit_processes(self, count):
        self._write("pids", "pids.max", count)

    def take(self, pid):
        """The process joins a child cgroup, as a service does under a slice that has a limit."""
        for folder in self._limited:
            (folder / "inner").mkdir(exist_ok=True)
            (folder / "inner/cgroup.procs").write_text(str(pid))

    def take_containers(self, monkeypatch):
        """It becomes the parent of the containers that a backend in this process starts."""
        unconfined = configs.runner_config

        def confined(*arguments):
            config = unconfined(*arguments)
            config["HostConfig"]["CgroupParent"] = f"/{self.name}"
            return config

        monkeypatch.setattr(configs, "runner_config", confined)

    def remove(self):
        for top in self._folders():
            for folder, _, _ in os.walk(top, topdown=False):
                deadline = time.monotonic() + 30
                while Path(folder).exists() and time.monotonic() < deadline:
                    with suppress(OSError):
                        for pid in Path(folder, "cgroup.procs").read_text().split():
                            os.kill(int(pid), signal.SIGKILL)
                        Path(folder).rmdir()

    def _folders(self):
        """An engine that is given it as a parent makes it under every controller."""
        return [ROOT / self.name] if IS_V2 else list(ROOT.glob(f"*/{self.name}"))

    def _write(self, controller, file, value):
        self.folder(controller).mkdir(exist_ok=True)
        self._limited.add(self.folder(controller))
        (self.folder(controller) / file).write_text(str(value))


@contextmanager
def own_cgroup():
    need(os.access(ROOT if IS_V2 else ROOT / "memory", os.W_OK), "root, to make a cgroup")
    cgroup = Cgroup()
    try:
        yield cgroup
    finally:
        cgroup.remove()
