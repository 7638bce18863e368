"""A Mac with the stand-in `tart`, and a `vm` host on it that runs the process rig's puppet."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from app.model.host import Platform
from app.settings import Settings
from tests.backends.processes import ProcessRig
from tests.ssh.machines import script
from tests.support.folders import matches
from tests.support.job_users import open_folder
from tests.support.needs import need
from tests.support.waiting import eventually

__all__ = ["mac", "on_tart"]

TART_HOST = {"backend": "vm", "driver": "tart", "image": "macos"}
STANDIN = Path(__file__).with_name("tart_standin.py")
_IMAGE = {"OS": "darwin", "CPU": 4, "Memory": 8192, "Disk": 50, "version": 1}
_IMAGE |= {"least_cpus": 1, "least_memory": 64}

# A guest's shell is a process of this machine, and must never act as its root.
_ANY_GUEST = {
    "id": 'case $1 in -u) echo 501;; *) exec /usr/bin/id "$@";; esac',
    "login-shell": "exec /bin/sh",
    **dict.fromkeys(
        ("groupadd", "useradd", "usermod", "su", "sudo", "mount", "systemctl", "shutdown"),
        'echo "$0: not permitted" >&2; exit 1',
    ),
    "linux/ip": "echo 'default via 127.0.0.1 dev enp0s1 proto dhcp metric 100'",
}
_MACOS_GUEST = {
    "uname": "echo Darwin",
    "route": """cat <<END
   route to: default
destination: default
       mask: default
    gateway: 127.0.0.1
  interface: en0
      flags: <UP,GATEWAY,DONE,STATIC,PRCLONING,GLOBAL>
END""",
    "ps": r"""[ "$*" = '-A -o %cpu=' ] || exec /bin/ps "$@"; printf '  0.0\n 62.5\n 12.5\n'""",
    "vm_stat": """cat <<END
Mach Virtual Memory Statistics: (page size of 16384 bytes)
Pages free:                               90000.
Pages active:                             40000.
Pages inactive:                           30000.
Pages speculative:                         1000.
Pages wired down:                         20000.
Pages stored in compressor:               12000.
Pages occupied by compressor:              5536.
END""",
}
MACOS_MEMORY_IN_USE = 2**30


class Mac:
    """It has two local images, `macos` and `ubuntu`."""

    def __init__(self, folder):
        need(psutil.LINUX, "Linux, for the stand-in Tart")
        self.folder, self.home, self.bin = folder, folder / "tart-home", folder / "bin"
        self._registry, self._started = {}, []
        (folder / "faults").mkdir(parents=True)
        (folder / "calls").touch()
        (folder / "registry.json").write_text("{}")
        for name, text in (
            _ANY_GUEST | {f"darwin/{k}": v for k, v in _MACOS_GUEST.items()}
        ).items():
            script(folder / "guest" / name, text)
        self._install(self.bin)
        self.env = {"PATH": f"{self.bin}:{os.environ['PATH']}", "TART_HOME": str(self.home)}
        self.add("macos")
        self.add("ubuntu", OS="linux", Disk=20)

    def serve_as(self, account_home):
        """Make this the Mac of an account of tests/ssh/machines.py."""
        self._install(account_home / "bin")
        if not (account_home / ".tart").exists():
            (account_home / ".tart").symlink_to(self.home)

    def add(self, name, **config):
        (self.home / "vms" / name / "home").mkdir(parents=True, exist_ok=True)
        (self.home / "vms" / name / "config.json").write_text(json.dumps(_IMAGE | config))

    def publish(self, name, **config):
        self._registry[name] = _IMAGE | config
        (self.folder / "registry.json").write_text(json.dumps(self._registry))

    def fault(self, name, present=True):
        path = self.folder / "faults" / name
        path.touch() if present else path.unlink()

    def tart(self, *arguments):
        command, env = [self.bin / "tart", *arguments], os.environ | self.env
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    async def run(self, name, **config):
        """Run a VM as another program would, and return its `tart run`."""
        if config or name not in self.vms():
            self.add(name, **config)
        command, env = [self.bin / "tart", "run", name], os.environ | self.env
        self._started.append(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
        await eventually((self.home / "vms" / name / "powered").exists)
        return self._started[-1]

    def vms(self):
        return sorted(path.parent.name for path in matches(self.home, "vms/*/config.json"))

    def clones(self):
        return [name for name in self.vms() if name.startswith("stablehand+")]

    def config_of(self, name):
        return json.loads((self.home / "vms" / name / "config.json").read_text())

    def calls(self, command=None):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call for call in calls if command in (None, call[0])]

    def hypervisor(self, name):
        """Return the VM's `tart run`, if that is alive."""
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.home / "vms" / name / "pid").read_text()))
            if {str(self.folder), name} <= set(process.cmdline()):
                return process
        return None

    def running(self, command):
        found = psutil.process_iter(["cmdline"])
        return [p for p in found if {str(self.folder), command} <= set(p.info["cmdline"] or ())]

    def guest_processes(self):
        def home(process):
            return Path((process.info["environ"] or {}).get("HOME", "/"))

        found = psutil.process_iter(["environ"])
        return [process for process in found if home(process).is_relative_to(self.home)]

    def crash(self, name):
        self.hypervisor(name).send_signal(signal.SIGUSR1)

    def close(self):
        """A guest's processes and its supervisor end when its `tart run` does."""
        hypervisors = list(filter(None, map(self.hypervisor, self.vms())))
        ending = []
        for process in hypervisors:
            with contextlib.suppress(psutil.NoSuchProcess):
                ending += process.children()
                process.kill()
        for process in self._started:
            process.wait()
        psutil.wait_procs(ending, 2)

    def _install(self, folder):
        standin = shlex.join([sys.executable, "-I", str(STANDIN), str(self.folder)])
        script(folder / "tart", f'exec {standin} "$@"')
        script(folder / "softnet", "exit 1")


class TartRig(ProcessRig):
    def __init__(self, folder, mac):
        self.mac = mac
        super().__init__(folder, dict(TART_HOST), None)

    def configure(self, github=None, downloads=None, **host):
        self.host |= host
        if way_in := host.get("ssh_config_file"):
            self.mac.serve_as(Path(way_in).with_name("home"))
        tree = {"state_dir": self.state, "hosts": {"local": self.host}, "github": github or {}}
        tree |= {"downloads": downloads or {}, "pools": {"build": {}}}
        self.settings = Settings.model_validate(tree)

    def publish(self, version, archive=None):
        return replace(super().publish(version, archive), platform=Platform("macOS", "ARM64"))

    async def traces(self, name):
        clones = [vm for vm in self.mac.clones() if vm.endswith(f"+{name}")]
        return [*clones, *matches(self.state, f"**/guests/{name}"), *self.processes(name)]


@pytest.fixture
def mac(tmp_path, monkeypatch):
    with contextlib.closing(Mac(tmp_path / "mac")) as mac:
        for name, value in mac.env.items():
            monkeypatch.setenv(name, value)
        yield mac


@pytest.fixture
async def on_tart(mac):
    with open_folder() as folder, contextlib.closing(TartRig(folder, mac)) as rig:
        async with rig.server:
            rig.release = rig.publish("2.336.0")
            yield rig
            mac.close()
