"""Reads a runner's options, and handles its `.env`, credentials and self-updates."""

from __future__ import annotations

import binascii
import json
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .wire import Message

INPUT = "ACTIONS_RUNNER_INPUT_"
CONFIG_FILES = (".runner", ".credentials", ".credentials_rsaparams")


class FatalError(Exception):
    """Ends the listener with a message and exit status 1."""


def read(path: str) -> str:
    with open(path, "rb") as file:
        return file.read().decode().removeprefix("\ufeff")


def write(path: str, text: str, mode: str = "w") -> None:
    with open(path, mode, encoding="utf-8") as file:
        file.write(text)


def stamp() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime())


def start_log(root: str, program: str) -> str:
    os.makedirs(f"{root}/_diag", exist_ok=True)
    path = f"{root}/_diag/{program}_{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-utc.log"
    write(path, f"{program} started as process {os.getpid()}\n", "a")
    return path


def load_dotenv(root: str) -> None:
    if not os.path.exists(f"{root}/.env"):
        return
    for line in read(f"{root}/.env").splitlines():
        key, equals, value = line.partition("=")
        if key and value:
            os.environ[key] = value
        elif key and equals:
            os.environ.pop(key, None)


def take_options() -> dict[str, str]:
    """Return the options from the environment and the command line, which takes precedence.

    The options' variables are removed from the environment, so that jobs do not inherit them.
    """
    inputs = [key for key in os.environ if key.upper().startswith(INPUT)]
    options = {key[len(INPUT) :].lower(): os.environ.pop(key) for key in inputs}
    words = sys.argv[1:]
    for word, following in zip(words, [*words[1:], "--"]):
        if word.startswith("--"):
            options[word[2:].lower()] = "true" if following.startswith("--") else following
    return options


def check_listable(path: str) -> None:
    while path != "/":
        if not os.access(path, os.R_OK | os.X_OK):
            raise FatalError(f"Permission to read the directory contents is required for {path}")
        path = os.path.dirname(path)


def write_jit_config(root: str, blob: str) -> None:
    try:
        for name, content in json.loads(binascii.a2b_base64(blob)).items():
            write(f"{root}/{name}", binascii.a2b_base64(content).decode())
    except ValueError as error:
        raise FatalError(f"The JIT configuration is not valid: {error}") from None


def read_settings(root: str) -> Message:
    """Read `.runner`, and lower-case its keys, which a just-in-time config capitalizes."""
    if not os.path.exists(f"{root}/.runner"):
        raise FatalError("Not configured. Run config.(sh/cmd) to configure the runner.")
    return {key.lower(): value for key, value in json.loads(read(f"{root}/.runner")).items()}


def forget_config(root: str) -> None:
    for name in CONFIG_FILES:
        if os.path.exists(f"{root}/{name}"):
            os.remove(f"{root}/{name}")


def self_update(root: str, old: str, new: str) -> None:
    import shutil

    for name in ("bin", "externals"):
        current = f"{root}/{name}"
        if not os.path.exists(f"{current}.{new}"):
            # The real runner unpacks a download, which can hold no socket.
            no_sockets = shutil.ignore_patterns("socket")
            shutil.copytree(current, f"{current}.{new}", symlinks=True, ignore=no_sockets)
        if os.path.islink(current):
            os.remove(current)
        elif old == new:
            shutil.rmtree(current)
        else:
            os.rename(current, f"{current}.{old}")
        os.symlink(f"{current}.{new}", current)
    write(f"{root}/bin/version", new)
    write("update.finished", "")
