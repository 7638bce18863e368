"""What is said and done differently on a Mac."""

import errno
import subprocess
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

from app import network
from app.backends.process import isolation, provision
from app.backends.ssh.failures import SSH_FAILED, not_connected
from app.settings import ProcessHost


@pytest.mark.parametrize(("release", "is_named"), [("", False), ("14.7", False), ("15.1", True)])
def test_no_route_to_host_names_the_local_network_permission(monkeypatch, release, is_named):
    monkeypatch.setattr("platform.mac_ver", lambda: (release, ("", "", ""), ""))
    said = "ssh: connect to host mini.local port 22: No route to host"
    host = ProcessHost(ssh="ci@mini.local")
    assert ("Local Network" in not_connected(host, SSH_FAILED, said).fix) == is_named
    refused = said.replace("No route to host", "Connection refused")
    assert "Local Network" not in not_connected(host, SSH_FAILED, refused).fix

    address = SimpleNamespace(host="ghes.local", port=443, ssl=True)
    error = aiohttp.ClientConnectorError(address, OSError(errno.EHOSTUNREACH, "Connect failed"))
    assert ("Local Network" in network.failure_reason(error)) == is_named


def test_a_shared_user_is_hidden_and_has_no_password(monkeypatch):
    mac = provision.Accounts(frozenset(), frozenset(), False, 0, True, "/usr/bin/false", True)
    monkeypatch.setattr(provision, "_survey", lambda *_: mac)
    script = "\n".join(provision.commands_for(ProcessHost(run_as="ci"), 1, "root", sudo="echo "))
    ran = subprocess.check_output(["sh", "-ec", script], text=True).splitlines()
    assert {"dscl . -create /Users/ci IsHidden 1", "dscl . -create /Users/ci Password *"} < set(ran)
    assert not any("-o edit" in line for line in ran)


def test_the_advised_root_is_one_that_the_machine_can_have(monkeypatch):
    monkeypatch.setattr("psutil.MACOS", True)
    (advice,) = isolation._unfit("ci", [Path("/Users/me")], {Path("/Users/me"): ""})
    assert advice.next_step.rstrip(".").endswith("/Users/Shared/stablehand-runners")
