import stat
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.web.setup import files
from app.web.setup.files import Entry, NotWritten, Table

APP = Table("github", [Entry("app_id", 7), Entry("private_key_file", "k", "a key")], "the App")
URL = "https://ghe.example"


@pytest.mark.parametrize(
    "old",
    [
        "",
        '# mine\nlisten = "127.0.0.1:1"  # no newline at the end',
        f'# mine\n[github] # here\nurl = "{URL}"\n\n[poll]\ninterval = "5s"\n',
        f'\ufeff# mine\r\n[ "github" ]\r\nurl = "{URL}"\r\n',
        "[github]",
        f'github.url = "{URL}"\n[poll]\n',
        f'[hosts.a.env]\nX = """\n[github]\n"""\n[github]\nurl = "{URL}"\n',
    ],
)
def test_the_file_gains_the_app_and_keeps_every_line(old, tmp_path):
    path = tmp_path / "stablehand.toml"
    path.write_bytes(old.encode())
    wanted = tomllib.loads(path.read_text("utf-8-sig"))
    wanted["github"] = wanted.get("github", {}) | {"app_id": 7, "private_key_file": "k"}

    files.edit(path, [APP])

    new = path.read_bytes().decode()
    assert tomllib.loads(path.read_text("utf-8-sig")) == wanted
    remaining = iter(new.splitlines())
    assert all(line in remaining for line in old.removeprefix("\ufeff").splitlines())
    assert new.count("\r\n") == (new.count("\n") if "\r" in old else 0)


@pytest.mark.parametrize(
    "old",
    [
        f'github = {{ url = "{URL}" }}  # mine\n',
        f'[github]  # mine\napp_id = 1\nurl = "{URL}"\nwebhook_secret_file = "s"\n',
    ],
)
def test_values_are_replaced_and_taken_out_around_a_comment(old):
    new = files.edited(old, [APP, Table("github", [Entry("webhook_secret_file", None)])])
    assert tomllib.loads(new) == {"github": {"url": URL, "app_id": 7, "private_key_file": "k"}}
    assert "# mine" in new


def test_a_comment_stays_above_its_table():
    assert "\n\n# Slowly.\n[poll]" in files.edited("[github]\n\n# Slowly.\n[poll]\n", [APP])


def test_a_file_that_cannot_be_read_is_left_alone(tmp_path):
    path, old = tmp_path / "stablehand.toml", "[x"
    path.write_text(old)
    with pytest.raises(NotWritten):
        files.edit(path, [APP])
    assert path.read_text() == old
    assert list(tmp_path.iterdir()) == [path]


def test_a_linked_file_keeps_its_link_and_becomes_private(tmp_path):
    real, link = tmp_path / "real.toml", tmp_path / "link.toml"
    real.touch()
    real.chmod(0o644)
    link.symlink_to(real)
    files.edit(link, [APP])
    assert link.is_symlink() and "app_id = 7" in real.read_text()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@settings(max_examples=60)
@given(st.text(st.sampled_from("\"'\\\n\r #[],=a\u2028\x00\x1b\x7fé")))
def test_typed_text_stays_text(typed):
    table = Table("hosts.local", [Entry("a", typed, "why"), Entry("b", [typed], "why")])
    parsed = tomllib.loads(files.edited("", [table]))
    assert parsed == {"hosts": {"local": {"a": typed, "b": [typed]}}}
