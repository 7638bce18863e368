"""A Debian guest under QEMU's emulation, with real systemd, cgroup v2, sudo and sshd.

Its network leads nowhere. The test reaches its sshd, and lends it ports of the simulator over SSH.
Its disk is thrown away, and this checkout is installed in /opt.
"""

import asyncio
import compileall
import importlib.metadata
import platform
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from packaging.requirements import Requirement

from tests.ssh.machines import PROJECT, new_key, run, script
from tests.support.needs import need, program
from tests.support.ports import reserved_port

IMAGES = PROJECT / ".engines/images"
PATIENCE = 300  # seconds; emulation on a busy machine is about fifty times slower than the machine
PROGRAM = """\
#!/usr/bin/python3
from app.cli import main
main()
"""
START = """\
modprobe -a virtio_pci virtio_net
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
echo "127.0.0.1 localhost guest" >/etc/hosts
mkdir -p /usr/lib/python3/dist-packages
echo /opt/lib >/usr/lib/python3/dist-packages/stablehand.pth
ln -s /opt/bin/stablehand /usr/bin/stablehand
cp /opt/sshd_config /etc/ssh/sshd_config.d/test.conf
systemctl restart ssh
echo "sshd is ready" >/dev/console
"""
KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw console=ttyS0 quiet mitigations=off panic=-1 nvme_core.io_timeout=300",
    "systemd.hostname=guest systemd.unit=multi-user.target systemd.mask=getty.target",
    "systemd.mask=timers.target systemd.default_timeout_start_sec=300",
    "systemd.wants=kernel-command-line.service systemd.run_success_action=none",
    'systemd.run="mount -o ro /dev/nvme0n2 /opt" systemd.run=/opt/start',
)


class Guest(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.config = folder, folder / "ssh_config"
        self._console = folder / "console"

    def __enter__(self):
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            pytest.skip("needs Linux on x86-64, to lend the guest its Python packages")
        need(sys.version_info[:2] == (3, 11), "Python 3.11, to lend the guest its packages")
        need((IMAGES / "guest.ext4").exists(), "the image that .ci/engines builds")
        try:
            self._boot(program("qemu-system-x86_64"))
        except BaseException:
            self.close()
            raise
        return self

    async def run(self, commands, user="root"):
        """Run shell commands in a login session, and return what they print."""
        command = [*self._ssh(user), "sh -es"]
        options = {"input": commands, "capture_output": True, "text": True, "timeout": PATIENCE}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 0, f"{commands}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    async def write(self, path, text, user="root"):
        await self.run(f"umask 077; cat >{path} <<'END_OF_FILE'\n{text}\nEND_OF_FILE", user)

    def lend(self, port):
        """Make a port of this machine's loopback answer at the guest's."""
        run(*self._ssh("root", "-O", "forward", "-R", f"127.0.0.1:{port}:127.0.0.1:{port}"))

    def borrow(self, port):
        """Return a port of this machine's loopback that leads to one of the guest's."""
        ours = reserved_port()
        run(*self._ssh("root", "-O", "forward", "-L", f"127.0.0.1:{ours}:127.0.0.1:{port}"))
        return ours

    def _ssh(self, user, *options):
        shared = ("-S", self.folder / "ssh") if user == "root" else ()
        return [program("ssh"), "-F", self.config, *shared, *options, f"{user}@guest"]

    def _boot(self, qemu):
        disk, port = self._make_disk(), reserved_port()
        self.config.write_text(
            f"""Host guest
            HostName 127.0.0.1
            Port {port}
            HostKeyAlias guest
            BatchMode yes
            IdentityFile {self.folder}/key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {self.folder}/known_hosts
            GlobalKnownHostsFile /dev/null
            KexAlgorithms curve25519-sha256
            """
        )
        machine = self._keep(
            *(qemu, "-accel", "tcg", "-smp", 2, "-m", 1536, "-nodefaults", "-no-reboot"),
            *("-display", "none", "-serial", "stdio", "-device", "nvme,serial=disks"),
            *("-kernel", IMAGES / "guest.kernel", "-append", " ".join(KERNEL_OPTIONS)),
            *("-drive", f"id=root,if=none,format=raw,snapshot=on,file={IMAGES}/guest.ext4"),
            *("-drive", f"id=opt,if=none,format=raw,snapshot=on,file={disk}"),
            *("-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=opt"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        )
        self._await(lambda: "sshd is ready" in self._console.read_text(errors="replace"), machine)
        connection = self._keep(*self._ssh("root", "-M", "-N"))
        self._await((self.folder / "ssh").exists, connection)

    def _make_disk(self):
        opt, disk = self.folder / "opt", self.folder / "opt.ext4"
        self.callback(disk.unlink, missing_ok=True)
        install(opt / "lib")
        script(opt / "bin/stablehand", "").write_text(PROGRAM)
        script(opt / "start", f"set -e\n{START}")
        (opt / "authorized_keys").write_text(new_key(self.folder / "key"))
        (self.folder / "known_hosts").write_text(f"guest {new_key(opt / 'host_key')}")
        (opt / "sshd_config").write_text(
            "HostKey /opt/host_key\nAuthorizedKeysFile /opt/authorized_keys\nStrictModes no\n"
        )
        run(program("mke2fs"), "-q", "-t", "ext4", "-d", opt, disk, "400M")
        shutil.rmtree(opt)
        return disk

    def _keep(self, *command):
        with self._console.open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _await(self, check, process):
        deadline = time.monotonic() + PATIENCE
        while not check():
            is_in_time = process.poll() is None and time.monotonic() < deadline
            assert is_in_time, self._console.read_text(errors="replace")
            time.sleep(0.1)


def install(folder):
    """Copy this checkout and its dependencies, compiled, since compiling in the guest is slow."""
    for package in ("app", "hooks", "poller", "webhooks"):
        shutil.copytree(PROJECT / package, folder / package)
    shutil.copy(PROJECT / "app-manifest.json", folder)
    for name in needed_by("stablehand"):
        for file in importlib.metadata.files(name):
            if file.parts[0] != ".." and file.suffix != ".pth" and file.locate().is_file():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), folder / file)
    compileall.compile_dir(folder, quiet=2)


def needed_by(name, extras=()):
    found = {name}
    for needed in map(Requirement, importlib.metadata.requires(name) or ()):
        marker = needed.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found |= needed_by(needed.name, needed.extras)
    return found
