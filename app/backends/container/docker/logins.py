"""Registry credentials, from wherever `docker login` put them for the daemon's user."""

import asyncio
import base64
import json
import os
import subprocess
from pathlib import Path

from app.scaler.hosts.backend import BackendError

_HUB = "docker.io"
_HUB_SERVER = "https://index.docker.io/v1/"  # as logins name it
HELPER_TIMEOUT = 30.0

Login = dict[str, str]


def full_name(image: str) -> str:
    """With its registry, by Docker's rule for telling a host from an account on the Hub."""
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return image if is_host else f"{_HUB}/{image}"


async def login_for(image: str) -> Login | None:
    registry = full_name(image).partition("/")[0]
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        return await asyncio.to_thread(_read, file, _HUB_SERVER if registry == _HUB else registry)
    except (FileNotFoundError, PermissionError):  # of the file or its helper: pull as anyone
        return None
    except Exception as error:  # its text may quote a password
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
    if done.returncode:  # which is how it says that it has none
        return None
    found = json.loads(done.stdout)
    if found["Username"] == "<token>":
        return {"identitytoken": found["Secret"]}
    return {"username": found["Username"], "password": found["Secret"]}
