import os
import plistlib
import subprocess
import sys
from pathlib import Path

import pytest

from app.cli.units import launchd_agent, systemd_unit
from tests.support.needs import program

AWKWARD = '/srv/100% "mine"/$HOME\\stablehand.toml'


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Stand-ins for the service managers, which record how they were called."""
    log = tmp_path / "calls"
    (tmp_path / "bin").mkdir()
    for name in ("systemctl", "launchctl"):
        script = tmp_path / "bin" / name
        script.write_text(f'#!/bin/sh\necho "{name} $*" >> "{log}"\nexit "${{EXIT:-0}}"\n')
        script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    return lambda: log.read_text().splitlines() if log.exists() else []


def test_a_unit_spares_jobs_and_keeps_awkward_paths_whole():
    unit = systemd_unit(["/a b/stablehand", "--config", AWKWARD], {"PATH": "/5% $x:/bin"}, "ci")
    lines = unit.splitlines()
    assert {"KillMode=process", "OOMPolicy=continue", "NoNewPrivileges=no", "User=ci"} < set(lines)
    config = r'"/srv/100%% \"mine\"/$$HOME\\stablehand.toml"'
    assert f'ExecStart="/a b/stablehand" "--config" {config}' in lines
    assert 'Environment="PATH=/5%% $x:/bin"' in lines


def test_systemd_accepts_the_unit_and_finds_its_program(tmp_path):
    if sys.platform != "linux":
        pytest.skip("systemd is for Linux")
    script = tmp_path / "100% my $tools" / "stablehand"
    script.parent.mkdir()
    script.touch(mode=0o755)
    unit = tmp_path / "stablehand.service"
    unit.write_text(systemd_unit([str(script), "--config", AWKWARD], {"PATH": "/5%h b"}, "root"))
    verdict = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True)
    assert verdict.returncode == 0
    assert b"stablehand" not in verdict.stderr


def test_an_agent_spares_jobs_and_runs_them_at_normal_priority():
    text = launchd_agent(["/a&b/stablehand", AWKWARD], {"PATH": "/opt/<x>"}, Path("/log"))
    agent = plistlib.loads(text.encode())
    assert agent["ProgramArguments"] == ["/a&b/stablehand", AWKWARD, "--log-file", "/log"]
    assert agent["EnvironmentVariables"] == {"PATH": "/opt/<x>"}
    assert agent["AbandonProcessGroup"] and agent["ProcessType"] == "Interactive"


def test_a_user_unit_is_installed_started_and_removed(cli, calls, tmp_path):
    if sys.platform != "linux":
        pytest.skip("systemd is for Linux")
    unit = tmp_path / ".config/systemd/user/stablehand.service"
    assert "enable-linger" in cli("service", "install").out
    assert f'"--config" "{cli.config}" "serve"' in unit.read_text()
    assert f'Environment="PATH={tmp_path}/bin:/usr/bin:/bin"' in unit.read_text()
    assert calls()[-1] == "systemctl --user restart stablehand.service"

    assert cli("service", "uninstall").code == 0
    assert calls()[-1] == "systemctl --user disable --now stablehand.service"
    assert not unit.exists()
    assert "no service is installed" in cli("service", "uninstall").failure


def test_installing_an_agent_again_reloads_it(cli, calls, tmp_path, monkeypatch):
    cli("service", "install", "--print")  # loads the libraries that look at the real platform
    monkeypatch.setattr(sys, "platform", "darwin")
    cli("service", "install")
    cli("service", "install")
    assert [call.split()[1] for call in calls()] == ["load", "unload", "load"]
    assert (tmp_path / "Library/LaunchAgents/stablehand.plist").exists()


def test_print_installs_nothing(cli, calls):
    assert str(cli.config) in cli("service", "install", "--print").out
    assert calls() == []


def test_a_service_manager_that_fails_is_reported(cli, calls, monkeypatch):
    monkeypatch.setenv("EXIT", "1")
    assert "failed" in cli("service", "install").failure


def test_the_service_gets_the_variables_that_jobs_get(cli, calls, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, text in {"TZ": "Asia/Tokyo", "LC_ALL": "C", "NODE_EXTRA_CA_CERTS": "ca.pem"}.items():
        monkeypatch.setenv(name, text)
    unit = cli("service", "install", "--print").out
    assert all(part in unit for part in ("Asia/Tokyo", "LC_ALL", f"{tmp_path}/ca.pem"))


def test_a_proxy_with_a_password_is_installed_by_way_of_its_file(cli, calls, monkeypatch):
    monkeypatch.setenv("https_proxy", "me:hunter2@127.0.0.1:9")
    assert "`proxy_file` under [network]" in cli("service", "install").failure
    cli.config.with_name("proxy").write_text(os.environ["https_proxy"])
    cli.config.write_text('state_dir = "state"\n[network]\nproxy_file = "proxy"\n')
    printed = cli("service", "install", "--print")
    assert printed.code == 0 and "hunter2" not in printed.out


@pytest.mark.parametrize(
    "name", ["STABLEHAND_HOSTS__LOCAL__ENV__NPM_TOKEN", "STABLEHAND_ALERTS__URLS", "https_proxy"]
)
def test_secrets_are_not_copied_into_a_file_that_others_can_read(cli, calls, monkeypatch, name):
    monkeypatch.setenv(name, "http://me:hunter2@127.0.0.1:9")
    assert name in cli("service", "install").failure
    assert calls() == []
