"""No config file, however odd, ends the daemon or prints a traceback."""

import os
from contextlib import suppress

import pytest

from app.settings import SettingsError
from app.settings.describe import describe, leaves
from app.settings.layers import Layers
from app.settings.live import LiveSettings
from tests.support.cli import Cli
from tests.support.waiting import eventually

CLEAN = 'state_dir = "state"\n[hosts.local]\nroot = "runners"\ntrust_jobs = true\n'
TEXTS = {
    "newline": "\n",
    "byte order mark": "\ufeff\r\n",
    "comments": "# [hosts.local]\n",
    "deep list": f"a = {'[' * 5000}{']' * 5000}",
    "less deep list": f"priorities = {'[' * 300}{']' * 300}",
    "deep key": f"{'a.' * 200_000}a = 1",
    "long number": f"poll.budget_share = {'9' * 5000}",
    "long hex number": f"github.app_id = 0x{'f' * 5000}",
    "null character": CLEAN + 'env = { A = "\\u0000" }',
    "long name": f'state_dir = "{"a" * 1000}"',
    "endless key": '[github]\napp_id = 1\nprivate_key_file = "/dev/zero"',
    "folder as a zone": CLEAN + "[[pools.a.schedule]]\ntimezone = 'Europe'",
}
NOT_TEXTS = {
    "pipe": os.mkfifo,
    "folder": os.mkdir,
    "endless": lambda path: path.symlink_to("/dev/zero"),
    "loop": lambda path: path.symlink_to(path),
}


@pytest.mark.parametrize("kind", [*TEXTS, *NOT_TEXTS])
def test_an_odd_file_is_refused_in_words_and_the_old_settings_stay(tmp_path, kind):
    path = tmp_path / "stablehand.toml"
    path.write_text(CLEAN)
    settings = LiveSettings(path, {})
    path.unlink()
    NOT_TEXTS[kind](path) if kind in NOT_TEXTS else path.write_text(TEXTS[kind])
    settings.reload_or_report()
    assert "not loaded" in settings.problems[0] and "local" in settings.current.hosts
    if kind != "endless key":  # The check does not open the key.
        assert Cli(path)("config", "check").code == 1
    if kind in NOT_TEXTS:
        assert Cli(path)("status").failure


@pytest.mark.parametrize("backend", ["process", "docker", "kubernetes"])
def test_any_value_of_any_setting_is_either_shown_or_refused(tmp_path, backend):
    host = {"backend": backend, "ceiling": 1} | ({"run_as": "ci"} if backend == "process" else {})
    layers = Layers(tmp_path, {"hosts": {"a": host}, "pools": {"a": {}}})
    values = ("", "~nobody-at-all", "x" * 300, "http://[", "é:²", -1, 1e308, [[]], [{}], {"a": 1})
    for path, _, _ in leaves(layers.resolve()):
        for value in values if backend == "process" or path[0] == "hosts" else ():
            odd = layers.with_stored({".".join(path): value})
            with suppress(SettingsError):
                assert describe(odd.resolve(), odd)


async def test_an_emptied_config_is_refused_at_the_next_start_too(stable):
    stable.env["STABLEHAND_STATE_DIR"] = str(stable.state_dir)
    await stable.start()

    async def knows_the_repo():
        return "acme" in await stable.get("/github")

    await eventually(knows_the_repo)
    await stable.stop()
    stable.config_path.write_text("\n")
    stable.env["STABLEHAND_LISTEN"] = "127.0.0.1:0"
    outcome = await stable.cli("serve")
    assert outcome.returncode == 1 and "holds no settings" in outcome.stderr
