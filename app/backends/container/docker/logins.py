"""Finds registry credentials wherever `docker login` put them for the daemon's user."""

import asyncio
import base64
import json
import os
import subprocess
from pathlib import Path

from app.scaler.hosts.backend import BackendError

_HUB = "docker.io"
_HUB_SERVER = "https://index.docker.io/v1/"  # Logins name Docker Hub by this address.
HELPER_TIMEOUT = 30.0

Login = dict[str, str]


def full_name(image: str) -> str:
    """Return an image's name with its registry.

    This follows Docker's rule for telling a registry's host from an account on Docker Hub.
    """
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return image if is_host else f"{_HUB}/{image}"


async def login_for(image: str) -> Login | None:
    registry = full_name(image).partition("/")[0]
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        return await asyncio.to_thread(_read, file, _HUB_SERVER if registry == _HUB else registry)
    # Without the file or its helper, the pull is anonymous.
    except (FileNotFoundError, PermissionError):
        return None
    except Exception as error:  # The error's text may quote a password.
        raise BackendError(f"cannot read the logins in {file}: {type(error).__name__}") from None


def _read(file: Path, server: str) -> Login | None:
    config = json.loads(file.read_bytes())
    if helper := config.get("credHelpers", {}).get(server) or config.get("credsStore"):
        return _ask_helper(helper, server)
    entry = config.get("auths", {}).get(server, {})
    if "identitytoken" in entry:
        return {"identitytoken": entry["identitytoken"]}
    username, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
    return {"username": username, "password": password} if username else None


def _ask_helper(helper: str, server: str) -> Login | None:
    command = [f"docker-credential-{helper}", "get"]
    done = subprocess.run(
        command, input=server, capture_output=True, text=True, timeout=HELPER_TIMEOUT
    )
    if done.returncode:  # A helper fails if it has no login for the server.
        return None
    found = json.loads(done.stdout)
    if found["Username"] == "<token>":
        return {"identitytoken": found["Secret"]}
    return {"username": found["Username"], "password": found["Secret"]}
