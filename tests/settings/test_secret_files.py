"""Secrets in files beside a config that anybody may read."""

import asyncio

import pytest

from app.backends.process.sharing import sharing_problems
from app.backends.ssh.backend import for_agent
from app.backends.ssh.protocol import Session, calls_of
from app.scaler.hosts.backend import HostConfig
from app.settings import SettingsError
from app.settings.layers import Layers
from app.settings.live import LiveSettings
from tests.support.cli import Cli
from tests.support.waiting import eventually

CONFIG = """\
state_dir = "state"

[alerts]
urls = ["json://127.0.0.1/open"]
urls_file = "alert-urls"
heartbeat_url_file = "heartbeat"

[hosts.local]
root = "runners"
trust_jobs = true
env_file = "host.env"
env = { JAVA_HOME = "/opt/jdk" }

[pools.build]
env_file = "build.env"
"""
FILES = {
    "host.env": "JAVA_HOME=/other\nPROXY_PASSWORD=hunter2\n",
    "build.env": "NPM_TOKEN=hunter3\n",
    "alert-urls": "# The team\njson://me:hunter4@127.0.0.1/#a,b\n\n",
    "heartbeat": "https://watchdog.example.com/hunter5\n",
}


@pytest.fixture
def path(tmp_path):
    for name, text in {"stablehand.toml": CONFIG, **FILES}.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "stablehand.toml"


def test_the_files_count_as_their_settings_and_only_they_are_secret(path):
    live = LiveSettings(path, {})
    settings = live.current
    assert settings.hosts["local"].env == {"JAVA_HOME": "/opt/jdk", "PROXY_PASSWORD": "hunter2"}
    assert settings.pools["build"].env == {"NPM_TOKEN": "hunter3"}
    assert settings.alerts.urls == ("json://127.0.0.1/open", "json://me:hunter4@127.0.0.1/#a,b")
    assert settings.alerts.heartbeat_url == "https://watchdog.example.com/hunter5"
    assert {*map(path.with_name, FILES)} <= {*settings.secret_paths}
    assert path not in settings.secret_paths
    assert "hunter" not in repr(live.rows()) + repr(live.layers)
    assert live.row("pools.build.env").source == "file"


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        ("\ufeffA=b c \r\n\r\n", "b c"),
        ("# note\nexport A = 'b #c'  # note", "b #c"),
        ("A=$HOME${HOME}=#1", "$HOME${HOME}=#1"),
        ('A="one\r\ntwo"\r\n', "one\ntwo"),
        ("A=\n", ""),
    ],
)
def test_an_env_file_is_read_as_people_save_it(path, saved, value):
    path.with_name("build.env").write_bytes(saved.encode())
    assert LiveSettings(path, {}).current.pools["build"].env == {"A": value}


@pytest.mark.parametrize(
    ("name", "saved", "words"),
    [
        ("build.env", "A=1\n\n\nhunter9\n", "pools.build.env_file: line 4 of"),
        ("build.env", "A: hunter9\n", "line 1 of"),
        ("build.env", 'A="hunter9\n', "line 1 of"),
        ("build.env", "hunter9-x=1\n", "line 1 of"),
        ("host.env", "A=hunter9\0\n", "hosts.local.env_file: line 1 of"),
        ("host.env", "\n", "is empty"),
        ("alert-urls", "json://a\nhunter9\n", "alerts.urls_file: line 2 of"),
        ("heartbeat", "hunter9\n", "one web address"),
    ],
)
def test_a_mistake_is_named_by_its_line_and_not_quoted(path, name, saved, words):
    path.with_name(name).write_text(saved)
    with pytest.raises(SettingsError, match=words) as refusal:
        LiveSettings(path, {})
    assert "hunter9" not in str(refusal.value)


def test_a_secret_file_may_not_lie_where_jobs_reach(path):
    path.write_text(CONFIG.replace("build.env", "runners/build.env"))
    with pytest.raises(SettingsError, match=r"hosts\.local\.root: jobs reach"):
        Layers.read(path, {}).resolve()


def test_a_pool_that_shares_a_user_could_read_the_file_s_values(path):
    path.write_text(CONFIG + "[pools.test]\n")
    [notice] = sharing_problems(LiveSettings(path, {}).current)
    assert "pool test can read NPM_TOKEN" in notice.summary


def test_an_agent_gets_the_values_and_no_file_to_read(path):
    path.write_text(CONFIG.replace("[hosts.local]", '[hosts.local]\nssh = "ci@mini"'))
    config, call = HostConfig.of("local", LiveSettings(path, {}).current, "id"), calls_of(Session)
    [arrived] = call["open"].unpack_arguments(call["open"].pack_arguments([for_agent(config)]), {})
    assert (arrived.host.env["PROXY_PASSWORD"], arrived.secrets) == ("hunter2", ())


async def test_a_job_gets_the_file_s_latest_values_and_a_bad_file_changes_nothing(hurried):
    file, seen = hurried.folder / "build.env", hurried.folder / "seen"
    file.write_text("NPM_TOKEN=old\n")
    async with hurried.running(pools={"build": {"env_file": "build.env"}}) as sim:
        live = hurried.services.settings
        file.write_text("NPM_TOKEN=new\n")
        await hurried.clock.until(lambda: live.current.pools["build"].env["NPM_TOKEN"] == "new", 30)
        file.unlink()
        await hurried.clock.until(lambda: live.problems, 30)
        job = sim.queue(hurried.repo, ["build"], script=f'echo "$NPM_TOKEN" > {seen}')
        await eventually(lambda: job.conclusion)
        assert seen.read_text() == "new\n"
        file.write_text("NPM_TOKEN=hunter2\n")
        await hurried.clock.until(lambda: not live.problems, 30)
        listed = await asyncio.to_thread(Cli(hurried.config_path), "settings")
        assert "NPM_TOKEN" in listed.out
        assert "hunter2" not in listed.out + await hurried.get("/settings")


@pytest.mark.parametrize(
    ("line", "is_credential"),
    [
        ('pools.build.env.JAVA_HOME = "/opt/jdk-17.0.2"', False),
        ('pools.build.env.SSH_AUTH_SOCK = "/run/user/1001/agent"', False),
        ('pools.build.env.TOKENIZERS_PARALLELISM = "false"', False),
        ('pools.build.env.GIT_AUTHOR_EMAIL = "ci@example.com"', False),
        ('pools.build.env.JAVA_OPTS = "-Xmx4g -XX:+HeapDumpOnOutOfMemoryError"', False),
        ('pools.build.env.https_proxy = "http://proxy.example.com:3128"', False),
        (f'pools.build.image = "ci@sha256:{"0a" * 32}"', False),
        ('alerts.urls = ["ntfys://ntfy.example.com/ci"]', False),
        ('alerts.heartbeat_url = "https://watchdog.example.com/ping/ci"', False),
        ('pools.build.env.NPM_TOKEN = "hunter2"', True),
        ('pools.build.env.PGPASSWORD = "1234"', True),
        ('pools.build.env.apiKey = "hunter2"', True),
        ('pools.build.env.https_proxy = "http://me:hunter2@proxy:3128"', True),
        ('pools.build.env.OPTS = "-Ddb.password=hunter2"', True),
        (f'pools.build.env.GH = "ghp_{"a" * 36}"', True),
        ('pools.build.env.X = "hunter2hunter2hunter2hunter2"', True),
        ('alerts.urls = ["pover://hunter2@app"]', True),
        ('alerts.urls = "ntfys://ntfy.sh/hunter2"', True),
        ('alerts.heartbeat_url = "https://a.test/0f1e2d3c-1111-2222-3333-444455556666"', True),
    ],
)
def test_a_readable_config_is_refused_only_for_a_credential(path, line, is_credential):
    path.write_text(f"{line}\nhosts.local.trust_jobs = true\n")
    path.chmod(0o644)
    assert (path in Layers.read(path, {}).resolve().secret_paths) == is_credential
    outcome = Cli(path)("config", "check")
    assert outcome.code == is_credential and "hunter2" not in outcome.err
    assert (line.split()[0] in outcome.err) == is_credential
    path.chmod(0o600)
    assert Cli(path)("config", "check").code == 0
