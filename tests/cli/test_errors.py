"""The command line without a daemon."""

import select
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from app.cli import main
from app.cli.common import show_table


@pytest.mark.parametrize(
    "command", ["status", "why 1", "open", "settings", "runners", "hosts", "doctor --launch"]
)
def test_a_daemon_that_is_not_running_is_one_line(cli, command):
    assert "stablehand serve" in cli(*command.split()).failure


def test_the_token_is_not_sent_to_whoever_took_a_killed_daemons_port(cli, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/token").write_text("token")
    (tmp_path / "state/lock").touch()
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        (tmp_path / "state/url").write_text(f"http://127.0.0.1:{squatter.getsockname()[1]}")
        assert "not running" in cli("status").failure
        assert select.select([squatter], [], [], 0) == ([], [], [])


@pytest.mark.parametrize(
    ("text", "words"),
    [('[poll]\nintervall = "5s"', "did you mean `interval`"), ("[poll", "not valid TOML")],
)
def test_a_wrong_setting_is_one_line(cli, text, words):
    cli.config.write_text(text)
    assert words in cli("status").failure
    assert words in cli("doctor").failure


@pytest.mark.parametrize(
    "command", ["serve", "status", "doctor", "whatif", "hooks status", "service install --print"]
)
def test_a_mistyped_config_path_does_not_fall_back_on_the_defaults(cli, command, monkeypatch):
    monkeypatch.setenv("STABLEHAND_STATE_DIR", str(cli.config.with_name("state")))
    monkeypatch.setenv("STABLEHAND_GITHUB__URL", "http://127.0.0.1:1")
    cli.config = cli.config.with_name("stablhand.toml")
    assert f"{cli.config} does not exist" in cli(*command.split()).failure


def test_the_environment_can_name_the_config(cli, monkeypatch, capsys):
    monkeypatch.setenv("STABLEHAND_CONFIG", str(cli.config))
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["status"])
    assert f"not running for {cli.config}." in capsys.readouterr().err


def test_help_and_version_load_no_heavy_library(cli):
    assert cli("--version").out.startswith(f"stablehand {version('stablehand')}")
    command = [sys.executable, "-X", "importtime", "-m", "app.cli", "--help"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "pydantic", "rich", "cryptography", "jinja2"}


@pytest.mark.parametrize("terminal", [True, False])
def test_a_strangers_text_stays_inert_in_a_table(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    monkeypatch.setenv("COLUMNS", "120")
    show_table(["name"], [["[red]:bomb:[/x] \x1b[2J\nfake\u202e"]])
    _, row = capsys.readouterr().out.splitlines()
    assert row.strip() == r"[red]:bomb:[/x] \x1b[2J\nfake\u202e"
