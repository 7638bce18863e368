"""Other machines: each a real sshd with keys, a config and a home of its own.

On a `Lan`, the SSH clients and each sshd have network namespaces that lead nowhere else. Agents
step back into the test's own, where the simulated GitHub is, so a cut parts a machine from the
daemon alone.
"""

import getpass
import os
import secrets
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from tests.support.folders import matches
from tests.support.needs import need, program
from tests.support.owned import kill
from tests.support.ports import reserved_port
from tests.support.stable import QUIET_HOST

PROJECT = Path(__file__).parents[2]
SSHD = "/usr/sbin/sshd"

# For `Machine.install`.
OTHER_VERSION = "import app.version as v; v.running = lambda: v.Version('9.9')"
OTHER_EDITION = f"{OTHER_VERSION}; import hooks; hooks.SCRIPTS['new.sh'] = ''"


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def new_key(path):
    path.unlink(missing_ok=True)
    run(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path.with_suffix(".pub").read_text()


class Machine(ExitStack):
    def __init__(self, folder, link=None, state=None):
        super().__init__()
        self.folder, self.link, self.home = folder, link, folder / "home"
        self.state = state or self.home / ".local/state"
        self.address, self.port = (link.address, 22) if link else ("127.0.0.1", reserved_port())
        self.ssh = f"{getpass.getuser()}@{folder.name}"
        self.config, self.known_hosts = folder / "ssh_config", folder / "known_hosts"
        self.authorized_keys, self.log = folder / "authorized_keys", folder / "sshd.log"
        self.program = self.home / "bin/stablehand"

    def __enter__(self):
        need(os.path.exists(SSHD), "OpenSSH's server")  # noqa: PTH110
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.install()
        self.authorized_keys.write_text(new_key(self.folder / "key"))
        self.known_hosts.write_text(f"far {new_key(self.folder / 'host_key')}")
        self.config.write_text(
            f"""Host {self.folder.name}
            HostName {self.address}
            Port {self.port}
            HostKeyAlias far
            IdentityFile {self.folder}/key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {self.known_hosts}
            GlobalKnownHostsFile /dev/null
            KexAlgorithms curve25519-sha256
            """
        )
        (self.folder / "sshd_config").write_text(
            f"""ListenAddress {self.address}:{self.port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.authorized_keys}
            AuthenticationMethods publickey
            PidFile none
            StrictModes no
            PermitUserRC no
            MaxStartups 100
            SetEnv HOME={self.home} XDG_STATE_HOME={self.state} MACHINE={self.folder} \
                PATH={self.program.parent}:/usr/bin:/bin
            """
        )
        self.callback(self._kill_everything)
        self.start()
        return self

    def install(self, before="", command=""):
        """`before` is Python that changes this machine's Stablehand; `command` wraps it."""
        code = f"import sys; sys.path[0] = {str(PROJECT)!r}\n{before}\n"
        code += "import app.cli; app.cli.main()"
        python = shlex.join([sys.executable, "-c", code])
        back = f"nsenter --net=/proc/{os.getpid()}/ns/net" if self.link else ""
        script(self.program, f'{command} exec {back} {python} "$@"')

    def start(self):
        self.log.write_text("")
        inside = self.link.inside if self.link else ()
        options = ("-D", "-f", self.folder / "sshd_config", "-E", self.log)
        self._sshd = subprocess.Popen([*inside, SSHD, *options], stdin=subprocess.DEVNULL)
        while "Server listening" not in self.log.read_text():
            assert self._sshd.poll() is None, self.log.read_text()
            time.sleep(0.01)

    def stop(self):
        """Takes no new connection."""
        self._sshd.kill()
        self._sshd.wait()

    @property
    def way_in(self):
        return {"ssh": self.ssh, "ssh_config_file": str(self.config)}

    def host(self, **settings):
        return {**self.way_in, "trust_jobs": True, **QUIET_HOST, **settings}

    def agents(self):
        """Until it runs its own program, an agent's child has the agent's command line."""
        alike = {p.pid: p for p in self._sessions() if (p.info["cmdline"] or [""])[-1] == "agent"}
        return [process for process in alike.values() if process.info["ppid"] not in alike]

    def leftovers(self):
        """Launch records, and runner folders that have been used."""
        used = matches(self.home, "stablehand-runners/*/*/*/runner/_diag")
        return [*matches(self.state, "*/*/runners/*/*/record.json"), *used]

    def cut_at(self, call):
        """The next such request gets through, and then the link is cut before its reply."""
        (self.folder / "trap").touch()
        cut = f"rm {self.folder}/trap 2>/dev/null && {shlex.join(self.link.cutting)}"
        check = f"case $line in *'\"{call}\"'*) {cut};; esac"
        self.install(command=f'while read -r line; do {check}; printf "%s\\n" "$line"; done |')

    def _sessions(self):
        found = psutil.process_iter(["environ", "cmdline", "ppid"])
        return [p for p in found if (p.info["environ"] or {}).get("MACHINE") == str(self.folder)]

    def _kill_everything(self):
        if hasattr(self, "_sshd"):
            with suppress(psutil.NoSuchProcess):
                kill(psutil.Process(self._sshd.pid).children(recursive=True))
            self.stop()
        kill(self._sessions())


class Link:
    def __init__(self, namespace, device, address):
        self.address = address
        self.inside = ("nsenter", f"--net=/run/netns/{namespace}")
        self._set = (program("ip"), "-n", namespace, "link", "set", device)
        self.cutting = (*self._set, "down")

    def cut(self):
        run(*self.cutting)

    def mend(self):
        run(*self._set, "up")


class Lan(ExitStack):
    """While it is open, `ssh` in this process and its children reaches its machines alone."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.machines = folder, []

    def __enter__(self):
        need(os.geteuid() == 0 and sys.platform == "linux", "root, to make network namespaces")
        self._near = self._namespace()
        self._inside = (program("nsenter"), f"--net=/run/netns/{self._near}")
        client = shlex.join([*self._inside, program("ssh")])
        shim = script(self.folder / "lan/ssh", f'exec {client} "$@"')
        self.enter_context(patch.dict(os.environ, PATH=f"{shim.parent}:{os.environ['PATH']}"))
        return self

    def machine(self, name, round_trip_ms=0):
        number, far = len(self.machines), self._namespace()
        ours, theirs = f"a{number}", f"b{number}"
        if round_trip_ms:
            self._slow_wire(ours, theirs, round_trip_ms / 2)
        else:
            run("ip", "-n", self._near, "link", "add", ours, "type", "veth", "peer", "name", theirs)
        run("ip", "-n", self._near, "link", "set", theirs, "netns", far)
        for end, (namespace, device) in enumerate([(self._near, ours), (far, theirs)], 1):
            run("ip", "-n", namespace, "address", "add", f"10.0.{number}.{end}/24", "dev", device)
            run("ip", "-n", namespace, "link", "set", device, "up")
        link = Link(far, theirs, f"10.0.{number}.2")
        self.machines.append(self.enter_context(Machine(self.folder / name, link)))
        return self.machines[-1]

    def _namespace(self):
        name = f"stablehand-{secrets.token_hex(4)}"
        run(program("ip"), "netns", "add", name)
        self.callback(run, "ip", "netns", "delete", name)
        return name

    def _slow_wire(self, ours, theirs, ms):
        hub = self.folder / f"lan/{ours}"
        self._keep(program("vde_switch"), "--hub", "--tap", ours, "--sock", hub)
        self._await(lambda: (hub / "ctl").exists())
        self._keep(program("wirefilter"), "-v", f"{hub}:tap://{theirs}", "-d", ms)
        shown = ["ip", "-n", self._near, "link", "show", theirs]
        self._await(lambda: subprocess.run(shown, capture_output=True).returncode == 0)

    def _keep(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            [*self._inside, *map(str, command)], stdin=subprocess.PIPE, **quiet
        )
        self.enter_context(process)
        self.callback(process.kill)

    def _await(self, check):
        deadline = time.monotonic() + 30
        while not check():
            assert time.monotonic() < deadline
            time.sleep(0.01)
