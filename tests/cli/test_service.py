import getpass
import os
import plistlib
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from app.cli import service_managers
from app.cli.service import installed_services
from app.cli.units import launchd_plist, systemd_unit
from app.statedir import claimed, is_claimed
from tests.support.needs import program

AWKWARD = '/srv/100% "mine"/$HOME\\stablehand.toml'


@pytest.fixture
def calls(tmp_path, monkeypatch, cli):
    """Stand-ins for the service managers, which record how they were called."""
    log = tmp_path / "calls"
    (tmp_path / "bin").mkdir()
    stand_in = f'"{sys.executable}" -IS "{Path(__file__).with_name("service_manager.py")}"'
    scripts = {name: f"{stand_in} {name}" for name in ("systemctl", "launchctl")}
    for name, command in (scripts | {"sudo": ""}).items():
        script = tmp_path / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
    monkeypatch.setattr(service_managers, "SYSTEM_UNITS", tmp_path / "system")
    monkeypatch.setattr(service_managers, "LAUNCH_DAEMONS", tmp_path / "LaunchDaemons")
    monkeypatch.setenv("STABLEHAND_LISTEN", "127.0.0.1:0")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    yield lambda: log.read_text().splitlines() if log.exists() else []
    if (tmp_path / "service.pid").exists():
        subprocess.run([tmp_path / "bin/systemctl", "stop"], check=True)


@pytest.fixture
def mac(calls, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the stand-in for launchd reads /proc")
    monkeypatch.setattr(service_managers, "sys", SimpleNamespace(platform="darwin"))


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
    text = launchd_plist(["/a&b/stablehand", AWKWARD], {"PATH": "/opt/<x>"}, Path("/log"), None)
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
    assert "Type=exec" in unit.read_text()
    assert is_claimed(tmp_path / "state")

    assert cli("service", "uninstall").code == 0
    assert calls()[-1] == "systemctl --user disable --now stablehand.service"
    assert not unit.exists()
    assert "no service is installed" in cli("service", "uninstall").failure


def test_a_service_can_be_installed_before_set_up_has_written_a_config(calls, tmp_path):
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    command = [sys.executable, "-m", "app.cli", "service", "install"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "Run `stablehand open` to set it up." in done.stdout, done.stderr


def test_a_service_whose_daemon_never_answers_is_not_called_installed(cli, calls, tmp_path):
    (tmp_path / "broken").touch()
    result = cli("service", "install", "--timeout", "1")
    assert "did not pass /healthz within 1 s" in result.failure and "Installed" not in result.out


def test_a_daemon_in_a_terminal_is_not_taken_for_the_service(cli, calls, tmp_path):
    (tmp_path / "broken").touch()
    with claimed(tmp_path / "state"):
        assert "Stop that `stablehand serve`" in cli("service", "install").failure


def test_installing_an_agent_again_replaces_its_daemon(cli, mac, tmp_path):
    for name in ("desktop", "disabled"):
        (tmp_path / name).touch()
    pids = set()
    for _ in range(2):
        assert "Installed" in cli("service", "install").out
        pids.add((tmp_path / "service.pid").read_text())
    assert len(pids) == 2
    assert "`stablehand service uninstall`" in cli("service", "install", "--system").failure
    assert cli("service", "uninstall").code == 0
    assert not is_claimed(tmp_path / "state")


def test_a_mac_that_is_reached_only_by_ssh_gets_a_launch_daemon(cli, mac, calls, tmp_path):
    assert "add --system" in cli("service", "install").failure
    assert installed_services(cli.config) == []

    assert "It starts at boot" in cli("service", "install", "--system").out
    (service,) = installed_services(cli.config)
    assert plistlib.loads(service.path.read_bytes())["UserName"] == getpass.getuser()
    assert calls()[-1] == f"launchctl bootstrap system {tmp_path}/LaunchDaemons/stablehand.plist"
    assert "add --system" in cli("service", "uninstall").failure
    service.remove()
    assert not service.path.exists() and not is_claimed(tmp_path / "state")


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize("config", [AWKWARD, "/a\\n\n%%$$/stablehand.toml"])
def test_services_are_found_by_the_config_that_they_serve(calls, monkeypatch, platform, config):
    monkeypatch.setattr(service_managers, "sys", SimpleNamespace(platform=platform))
    user, system = map(service_managers.manager_for, (False, True))
    for manager in (user, system):
        manager.path.parent.mkdir(parents=True)
        manager.path.write_text(manager.text(["/bin/stablehand", "--config", config, "serve"], {}))
    assert [each.path for each in installed_services(Path(config))] == [user.path, system.path]
    assert installed_services(Path(config).with_name("other.toml")) == []
    user.path.write_text("<plist")
    assert [each.path for each in installed_services(Path(config))] == [system.path]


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
