"""A config file that is kept in git, and one that gains a typo under a running daemon."""

import asyncio
import json
import re
import tomllib

import jsonschema
import pytest

from app.clock import Clock
from app.daemon import running
from app.settings.live import LiveSettings
from tests.support.cli import Cli

CONFIG = """\
state_dir = "my state"  # mine
listen = "127.0.0.1:0"
public_url = "https://ci.example.com"

[hosts.local]
root = "runners"
trust_jobs = true
ceiling = 3
min_free_disk = "1GB"
env = { TOKEN = "hunter2", JOBS = 4 }

[pools.build]
labels = "a, b"
idle_timeout = 0
"""
SECRETS = '[github]\napp_id = 1\nprivate_key_file = "absent.pem"\n[network]\nproxy_file = "absent"'


def test_check_needs_no_secret_and_writes_nothing(cli, tmp_path):
    cli.config.write_text(CONFIG + SECRETS)
    cli.config.chmod(0o600)
    assert cli("config", "check", cli.config).out.endswith("is valid, with 1 host and 1 pool.\n")
    assert list(tmp_path.iterdir()) == [cli.config]
    assert "does not exist" in cli("config", "check", tmp_path / "other.toml").failure


def test_check_lists_every_mistake(cli):
    cli.config.write_text(CONFIG.replace("ceiling", "celing").replace("= 0", '= "soon"'))
    cli.config.chmod(0o600)
    outcome = cli("config", "check")
    first, second = outcome.err.splitlines()
    assert outcome.code == 1 and "did you mean `ceiling`" in first and "not a duration" in second


def test_the_schema_takes_the_examples_of_the_docs_and_refuses_mistakes(cli, pytestconfig):
    schema = json.loads(cli("config", "schema").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    pages = "".join(page.read_text() for page in pytestconfig.rootpath.glob("docs/**/*.md"))
    for text in [CONFIG + SECRETS, *re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)]:
        assert is_valid(json.loads(json.dumps(tomllib.loads(text), default=str))), text
    for old, new in [("ceiling", "celing"), ("= 3", "= 0"), ('"1GB"', "10"), ("true", '"x"')]:
        assert not is_valid(tomllib.loads(CONFIG.replace(old, new))), new
    assert schema["$defs"]["Poll"]["properties"]["interval"]["default"] == "15s"


@pytest.fixture
async def served(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    cli = Cli(tmp_path / "stablehand.toml")
    cli.config.write_text(CONFIG)
    async with running(settings := LiveSettings(cli.config, {}), Clock()):
        yield cli, settings


async def test_commands_reach_the_daemon_despite_a_typo(served):
    cli, settings = served
    for old, new, words in [
        ("ceiling", "celing", "did you mean `ceiling`"),
        ("[pools.build]", "[pools.build", "not valid TOML"),
        ("listen", "lisen", "did you mean `listen`"),
    ]:
        cli.config.write_text(CONFIG.replace(old, new))
        settings.reload_or_report()
        for command in ("settings", "hosts drain local", "open --print"):
            outcome = await asyncio.to_thread(cli, *command.split())
            assert outcome.code == 0 and words in outcome.err, outcome
        assert outcome.out.startswith("https://ci.example.com/sign-in")
        assert words in (await asyncio.to_thread(cli, "status")).out


async def test_the_environment_overcomes_a_typo_in_state_dir(served, monkeypatch):
    cli, settings = served
    for old, new, words in [
        ("state_dir", "stat_dir", "did you mean `state_dir`"),
        ('state"  #', "state  #", "not valid TOML"),
    ]:
        cli.config.write_text(CONFIG.replace(old, new))
        assert words in (await asyncio.to_thread(cli, "hosts")).failure
        with monkeypatch.context() as patch:
            patch.setenv("STABLEHAND_STATE_DIR", str(settings.current.state_dir))
            assert (await asyncio.to_thread(cli, "hosts")).code == 0


async def test_a_broken_config_does_not_lead_to_another_configs_daemon(served, tmp_path):
    (tmp_path / "my state/config-path").write_text(str(served[0].config))
    other = Cli(tmp_path / "other.toml")
    other.config.write_text(CONFIG + "[")
    assert "not valid TOML" in (await asyncio.to_thread(other, "hosts")).failure
