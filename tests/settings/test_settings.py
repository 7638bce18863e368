import asyncio

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from app.settings import SettingsError
from app.settings.describe import as_text
from app.settings.layers import Layers, ignored_variables
from app.settings.live import LiveSettings
from app.settings.tree import api_url_for
from app.store.database import Database
from app.store.settings import StoredSettings
from tests.support.waiting import eventually

CLEAN = """\
state_dir = "state"

[hosts.local]
root = "runners"
trust_jobs = true
ceiling = 3

[pools.ui-web]
labels = ["ui"]
repos = ["acme/web"]
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "stablehand.toml"
    path.write_text(CLEAN)
    return path


@pytest.fixture
async def start(path):
    async with Database.open(path.with_name("db")) as database:

        async def start(**environ):
            settings = LiveSettings(path, environ)
            await settings.attach(StoredSettings(database))
            return settings

        yield start


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("acme/web", "Acme/Web").encode(),
        CLEAN.replace('["ui"]', '"ui, UI "').encode(),
        CLEAN.replace('["ui"]', "\"[ui, 'UI']\"").encode(),
        CLEAN.replace("3", '"3"').encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(path, saved):
    clean = Layers.read(path, {}).resolve()
    path.write_bytes(saved)
    assert Layers.read(path, {}).resolve() == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ceiling", "cieling", "hosts.local.cieling: unknown setting; did you mean `ceiling`?"),
        ("ceiling = 3", "ceiling = 0", "hosts.local.ceiling: should be greater than or equal to 1"),
        ("ceiling = 3", "ceiling = true", "hosts.local.ceiling: write a number"),
        ("ceiling = 3", "min_free_disk = 10", "hosts.local.min_free_disk: 10 is not a size"),
        (
            "ceiling = 3",
            'autoscale = "live"',
            "hosts.local.autoscale: this setting does not belong",
        ),
        ("ceiling = 3", 'backend = "lxc"', "hosts.local: backend should be"),
        ("ceiling = 3", 'backend = "vm"', "hosts.local.image: is required"),
        ("trust_jobs = true", "", "hosts.local: jobs could read the App's key"),
        ('"runners"', '"my runners"', "has a space"),
        ('"runners"', '"state/runners"', "hosts.local.root: jobs reach"),
        ('"runners"', '"."', "hosts.local.root: jobs reach"),
        ("labels =", 'idle_timeout = "soon"\nlabels =', "pools.ui-web.idle_timeout: 'soon' is not"),
        ("labels =", "idle_timeout = 10\nlabels =", "pools.ui-web.idle_timeout: 10 is not"),
        ("labels =", 'hosts = ["mini"]\nlabels =', "no host is named 'mini'"),
        ("labels =", 'scope = "org"\nmax_per_repo = 2\nlabels =', "`max_per_repo` cannot hold"),
        ('"acme/web"]', '"acme/*"]\nmin = 1', "`min` needs a repo"),
        ("acme/web", "web", "pools.ui-web.repos.0: 'web' is not a repo"),
        ('["ui"]', '["ui,web"]', "without commas"),
        ('"ui"', "\u201cui\u201d", "line 9, column 11): retype the left double quotation mark"),
        ("ceiling = 3", "ceiling =\u00a03", "retype the no-break space"),
        ("state_dir", "```toml\nstate_dir", "take out the backticks"),
        ("ceiling = 3", "max_load_per_core = true", "max_load_per_core: write a number"),
        ("ceiling = 3", 'start_timeout = "999999999w"', "start_timeout: must be 3650d at most"),
        ('"runners"', '"$HOME/runners"', "hosts.local.root: variables are not expanded"),
        ('"state"', '""', "state_dir: write a path"),
        ("labels =", 'scope = "org."\nlabels =', "should be 'repo' or 'org', not 'org.'"),
        ("[hosts.local]", '[poll]\ninterval = "10ms"\n[hosts.local]', "poll.interval: must be 1s"),
        ("[hosts.local]", '[hosts.far]\nbackend = "kubernetes"\n[hosts.local]', "set `ceiling`"),
        ("[hosts.local]", "[poll]\nbudget_share = 50\n[hosts.local]", "less than or equal to 1"),
        ("[hosts.local]", "[[hosts]]", "hosts: should be a table"),
        (
            "[hosts.local]",
            '[github]\napp_id = 1\nprivate_key_file = "no.pem"\n[hosts.local]',
            "github.private_key_file: cannot read",
        ),
        (
            "[hosts.local]",
            '[github]\napp_id = 1\nprivate_key_file = "stablehand.toml"\n[hosts.local]',
            "not an RSA private key",
        ),
    ],
)
def test_a_wrong_setting_is_one_line_that_names_it(path, old, new, message):
    path.write_text(CLEAN.replace(old, new))
    with pytest.raises(SettingsError) as raised:
        LiveSettings(path, {})
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("AUTOSCAL", "did you mean STABLEHAND_AUTOSCALE?"),
        ("CONFG", "did you mean STABLEHAND_CONFIG?"),
        ("POLL_INTERVAL", "two underscores"),
        ("HOSTS_LOCAL_CEILING", "two underscores"),
        ("CEILING", "whole name"),
        ("POOLS__UI_WBE__MAX", "did you mean `ui-web`?"),
        ("HOSTS__LOCLA__CEILING", "set STABLEHAND_HOSTS__LOCLA__BACKEND"),
        ("POLL__INTERVALL", "did you mean `interval`? (from the environment)"),
    ],
)
def test_a_mistyped_variable_is_refused(path, variable, message):
    with pytest.raises(SettingsError) as raised:
        LiveSettings(path, {f"STABLEHAND_{variable}": "1"})
    assert message in str(raised.value)


def test_other_programs_variables_change_nothing(path):
    names = ("URL", "DRY_RUN", "ADMISSION_DIR", "SERVICE_HOST", "WEBHOOK_PORT_80_TCP")
    environ = {f"STABLEHAND_{name}": "x" for name in names}
    assert LiveSettings(path, environ).current == LiveSettings(path, {}).current
    assert ignored_variables(environ) == ["STABLEHAND_URL", "STABLEHAND_DRY_RUN"]


@pytest.mark.parametrize(
    "given",
    [
        {"GITHUB__APP_ID": "1", "GITHUB__PRIVATE_KEY_FILE": "-----BEGIN KEY----- hunter2"},
        {
            "HOSTS__FAR__BACKEND": "docker",
            "HOSTS__FAR__CEILING": "1",
            "HOSTS__FAR__URL": "https://me:hunter2@far",
        },
    ],
)
def test_a_secret_in_the_wrong_place_is_refused_and_not_repeated(path, given):
    with pytest.raises(SettingsError) as raised:
        LiveSettings(path, {f"STABLEHAND_{name}": text for name, text in given.items()})
    assert "hunter2" not in str(raised.value)


async def test_a_hidden_schedule_with_tomls_own_times_can_be_shown(start, path):
    path.write_text(CLEAN + "schedule = [{ start = 08:00:00, end = 09:00:00, min = 1 }]")
    settings = await start()
    await settings.store("pools.ui-web.schedule", [])
    assert '"08:00:00"' in as_text(settings.row("pools.ui-web.schedule").hides["file"])


def test_a_secret_in_place_of_its_path_is_not_repeated(path):
    path.write_text('[github]\nwebhook_secret_file = "hunter2"')
    with pytest.raises(SettingsError, match="webhook_secret_file: there is no such file") as raised:
        LiveSettings(path, {})
    assert "hunter2" not in str(raised.value)


def test_utf_16_is_named_as_the_cause(path):
    path.write_text(CLEAN, encoding="utf-16")
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        LiveSettings(path, {})


@pytest.mark.parametrize(
    ("web", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.acme.example", "https://git.acme.example/api/v3"),
    ],
)
def test_the_api_address_follows_from_the_web_address(web, api):
    assert api_url_for(web) == api


async def test_stored_beats_environment_beats_file_and_says_what_it_hides(start):
    settings = await start(STABLEHAND_HOSTS__LOCAL__CEILING="4", STABLEHAND_PORT="tcp://x:1")
    await settings.store("hosts.local.ceiling", 5)
    row = (await start(STABLEHAND_HOSTS__LOCAL__CEILING="4")).row("hosts.local.ceiling")
    assert (row.value, row.source, row.hides) == (5, "stored", {"environment": "4", "file": 3})
    await settings.reset("hosts.local.ceiling")
    assert settings.current.hosts["local"].ceiling == 4
    assert settings.row("poll.interval").source == "default"


async def test_the_environment_reaches_dashed_names_lists_and_job_variables(start):
    settings = await start(
        STABLEHAND_POOLS__UI_WEB__LABELS='["a", "b"]',
        STABLEHAND_POOLS__UI_WEB__ENV__Npm_Token="[secret]",
    )
    pool = settings.current.pools["ui-web"]
    assert (pool.labels, pool.env) == (("a", "b"), {"Npm_Token": "[secret]"})
    assert "secret" not in repr(settings.row("pools.ui-web.env"))


@pytest.mark.parametrize(
    "key",
    [
        *(f"hosts.local.{name}" for name in ("root", "run_as", "trust_jobs", "env", "runner_dirs")),
        *(f"pools.ui-web.{name}" for name in ("allow_public", "allow_forks", "repos", "events")),
        *("listen", "github.url", "admission.dir", "hosts.local", "pools.new.max", "hosts"),
    ],
)
async def test_nothing_that_widens_trust_can_be_stored(start, key):
    with pytest.raises(SettingsError, match=r"only|unknown"):
        await (await start()).store(key, True)


async def test_an_invalid_value_is_refused_and_not_kept(start):
    with pytest.raises(SettingsError, match="not a duration"):
        await (await start()).store("poll.interval", "fast")
    assert (await start()).row("poll.interval").source == "default"


async def test_a_stored_value_that_the_file_contradicts_is_set_aside(start, path):
    await (await start()).store("pools.ui-web.max_per_repo", 2)
    path.write_text(CLEAN + 'scope = "org"\n')
    settings = await start()
    assert settings.set_aside == ["pools.ui-web.max_per_repo"]
    await settings.reset("pools.ui-web.max_per_repo")
    assert settings.problems == []


async def test_a_stored_value_that_hides_a_later_edit_names_both(start, path):
    settings = await start()
    await settings.store("poll.interval", "60s")
    path.write_text(CLEAN + '[poll]\ninterval = "1m"\n')
    settings.reload()
    assert settings.problems == []
    path.write_text(CLEAN + '[poll]\ninterval = "5s"\n')
    settings.reload()
    assert settings.problems == ["poll.interval is stored as `1m`, which hides `5s` from the file."]
    await settings.reset("poll.interval")
    assert settings.problems == []


async def test_overriding_the_file_on_purpose_is_no_problem_until_the_file_changes(start, path):
    await (await start()).store("hosts.local.ceiling", 5)
    assert (await start()).problems == []
    path.write_text(CLEAN.replace("ceiling = 3", "ceiling = 4"))
    settings = await start()
    assert "hides `4`" in settings.problems[0]
    await settings.store("hosts.local.ceiling", 5)
    assert settings.problems == []


async def test_without_stored_settings_the_file_alone_decides(start, path):
    await (await start()).store("hosts.local.ceiling", 5)
    path.write_text("stored_settings = false\n" + CLEAN)
    settings = await start()
    assert (settings.current.hosts["local"].ceiling, settings.problems) == (3, [])
    assert not any(row.editable for row in settings.rows())
    with pytest.raises(SettingsError, match="`stored_settings` is false"):
        await settings.store("hosts.local.ceiling", 6)
    assert settings.preview({"hosts.local.ceiling": 6}).hosts["local"].ceiling == 6
    path.write_text(CLEAN)
    settings.reload()
    assert settings.current.hosts["local"].ceiling == 5


def test_a_config_is_a_secret_once_it_holds_one(path):
    from_environment = {"STABLEHAND_POOLS__UI_WEB__ENV__TOKEN": "hunter2"}
    path.write_text(CLEAN + "env = {}\n")
    assert path not in Layers.read(path, from_environment).resolve().secret_paths
    path.write_text(CLEAN + 'env = { TOKEN = "hunter2" }\n')
    assert path in Layers.read(path, {}).resolve().secret_paths
    path.write_text(path.read_text() + f'[hosts.box]\nbackend = "docker"\nvolumes = ["{path}:/c"]')
    with pytest.raises(SettingsError, match=r"hosts\.box\.volumes: jobs reach"):
        Layers.read(path, {}).resolve()


def test_alert_urls_are_secrets(path):
    path.write_text(CLEAN + '[alerts]\nurls = ["json://me:hunter2@127.0.0.1/"]')
    settings = LiveSettings(path, {})
    assert path in settings.current.secret_paths and "hunter2" not in repr(settings.rows())


async def test_a_config_that_was_emptied_removes_no_host(start, path):
    settings = await start()
    path.write_text("")
    settings.reload_or_report()
    assert "empty" in settings.problems[0] and "local" in settings.current.hosts


class Hurried:
    async def sleep(self, _):
        await asyncio.sleep(0.01)


async def test_a_replaced_key_and_secret_are_read_again(start, path):
    def replace(name, text):
        """As Kubernetes does: a link comes to point at another file."""
        version = path.with_name(f"{name}.{len(list(path.parent.iterdir()))}")
        version.write_text(text)
        path.with_name("link").symlink_to(version)
        path.with_name("link").replace(path.with_name(name))

    old, new = (rsa.generate_private_key(65537, 1024) for _ in range(2))
    form = Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    replace("key", old.private_bytes(*form).decode())
    replace("secret", "old")
    path.write_text(
        CLEAN + '[github]\napp_id = 1\nprivate_key_file = "key"\nwebhook_secret_file = "secret"'
    )
    settings = await start()
    watching = asyncio.create_task(settings.watch(Hurried()))
    replace("secret", "new")
    await eventually(lambda: settings.credentials.webhook_secret == b"new")
    replace("key", "half a key")
    await eventually(lambda: settings.problems)
    assert settings.credentials.private_key.public_key() == old.public_key()
    replace("key", new.private_bytes(*form).decode())
    await eventually(lambda: not settings.problems)
    assert settings.credentials.private_key.public_key() == new.public_key()
    watching.cancel()


async def test_a_changed_file_is_loaded_and_an_invalid_one_only_reported(start, path):
    settings = await start()
    watching = asyncio.create_task(settings.watch(Hurried()))
    path.write_text(CLEAN.replace("3", '"many"'))
    await eventually(lambda: settings.problems)
    assert "hosts.local.ceiling" in settings.problems[0]
    assert settings.current.hosts["local"].ceiling == 3
    path.write_text('listen = "127.0.0.1:9"\n' + CLEAN.replace("3", "6"))
    await eventually(lambda: settings.current.hosts["local"].ceiling == 6)
    assert settings.problems == ["listen changes at the next restart."]
    assert settings.current.listen.port == 8470
    watching.cancel()
