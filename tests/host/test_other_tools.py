"""What is done as a job user works with other systems' `cp`, `find` and so on, as with GNU's."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from app.backends.process import user
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError
from tests.support.needs import need

UUTILS = Path("/usr/lib/cargo/bin/coreutils")
# Apple's find warns of what it cannot delete, and exits with 0.
APPLE_FIND = """#!/bin/sh
/usr/bin/find "$@" && exit
case "$*" in *-delete*) exit 0 ;; *) exit 1 ;; esac
"""


@pytest.fixture
def nobody():
    need(os.geteuid() == 0, "root, to act as another user")
    return JobUser(pwd.getpwnam("nobody").pw_uid)


@pytest.fixture
def public():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def scratch(tmp_path):
    """As in a host's own scratch folder, a job user can write here but cannot use the path."""
    tmp_path.chmod(0o700)
    (folder := tmp_path / "scratch").mkdir()
    folder.chmod(0o777)
    return folder


def prefer_tools_in(folder, monkeypatch):
    monkeypatch.setattr(user, "_FUNCTIONS", f"{user._FUNCTIONS}\nPATH={folder}:$PATH\n")


async def test_a_runner_is_copied_and_removed_with_uutils(nobody, public, scratch, monkeypatch):
    need(UUTILS.is_dir(), "Debian's rust-coreutils")
    prefer_tools_in(UUTILS, monkeypatch)
    (public / "bin").mkdir()
    (public / "bin/listener").touch(mode=0o755)
    (public / "run").symlink_to("bin/listener")

    await nobody.call("copy_whole", "whole", public, inside=scratch)
    await JobUser.daemon().call("copy_for_anyone", "shared", public, inside=scratch)
    await nobody.call("take_over", "shared", inside=scratch)
    for copy in (scratch / "whole", scratch / "shared"):
        assert (copy.stat().st_uid, copy.stat().st_mode & 0o777) == (nobody.uid, 0o700)
        assert (copy / "run").is_symlink() and (copy / "run").stat().st_mode & 0o777 == 0o755
    await nobody.call("remove", "whole", "shared", inside=scratch)
    assert list(scratch.iterdir()) == []

    (public / "bin/listener").chmod(0o700)
    with pytest.raises(BackendError, match="Permission denied"):
        await nobody.call("copy_whole", "incomplete", public, inside=scratch)


async def test_what_apples_find_leaves_is_not_called_removed(nobody, public, scratch, monkeypatch):
    (public / "find").write_text(APPLE_FIND)
    (public / "find").chmod(0o755)
    prefer_tools_in(public, monkeypatch)
    (scratch / "of-root").mkdir()
    (scratch / "of-root/file").touch()
    with pytest.raises(BackendError, match="Permission denied"):
        await nobody.call("remove", "of-root", inside=scratch)
