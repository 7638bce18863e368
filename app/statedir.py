"""Keeps `state_dir` private to its user, and lets only one daemon at a time use it."""

import fcntl
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from app.files import is_locked, read_text, write_atomically
from app.settings import SettingsError

log = logging.getLogger(__name__)

_LOCK, _URL = "lock", "url"


@contextmanager
def claimed(state_dir: Path) -> Iterator[None]:
    """Lock the folder. The kernel releases the lock when the process ends, however it ends."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A cluster's volume belongs to root. The files in it are private too.
        with suppress(PermissionError):
            state_dir.chmod(0o700)
        lock = os.open(state_dir / _LOCK, os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise SettingsError(f"state_dir: cannot use {state_dir}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SettingsError(f"state_dir: another daemon is using {state_dir}") from None
        yield
    finally:
        os.close(lock)


def is_claimed(state_dir: Path) -> bool:
    """Tell whether a daemon is using the folder now."""
    return is_locked(state_dir / _LOCK)


@contextmanager
def advertised(state_dir: Path, url: str) -> Iterator[None]:
    """Tell the command line where the daemon listens."""
    path = state_dir / _URL
    path.unlink(missing_ok=True)
    try:
        _write(path, url)
    except SettingsError as error:
        try:
            path.symlink_to(url)  # A short link needs no block, so it works on a full disk.
        except OSError:
            log.warning("commands cannot find this daemon: %s", error)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def advertised_url(state_dir: Path) -> str:
    """Return the daemon's address. Raise FileNotFoundError if no daemon has left an address."""
    path = state_dir / _URL
    return os.readlink(path) if path.is_symlink() else read_text(path).strip()  # noqa: PTH115


def install_id(state_dir: Path) -> str:
    """Return the id that marks all that this installation makes. It outlives the database."""
    path = state_dir / "install-id"
    if not path.exists():
        _write(path, secrets.token_hex(3))
    return read_text(path).strip()


def known_install_id(state_dir: Path) -> str | None:
    """Return the installation's id if it has one that can be read, and do not make one."""
    with suppress(OSError):
        return read_text(state_dir / "install-id").strip()
    return None


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, f"{text}\n", durable=True)
    except OSError as error:
        raise SettingsError(f"state_dir: cannot write {path}: {error.strerror}") from None
