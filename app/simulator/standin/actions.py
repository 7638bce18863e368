"""Fetches and unpacks the actions that a job uses, as the real worker does during job set-up."""

from __future__ import annotations

import os
import shutil
import subprocess
import urllib.request

from . import folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .wire import Message


def prepare(step: Message, token: str, work: str, log: str) -> str:
    """Return the folder that holds the step's action. A corrupt archive raises OSError."""
    place = f"{work}/_actions/{step['name']}/{step['sha']}"
    if os.path.isdir(place):
        return place
    os.makedirs(staging := f"{work}/_temp/{os.urandom(8).hex()}")
    archive = f"{staging}.tar.gz"
    if not _copy_from_cache(step, archive, log):
        request = urllib.request.Request(step["url"], headers={"Authorization": f"Bearer {token}"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request) as reply, open(archive, "wb") as file:
            shutil.copyfileobj(reply, file)
    failed = subprocess.call(["tar", "-xzf", archive, "-C", staging])
    if failed or len(tops := os.listdir(staging)) != 1:
        raise OSError(f"The archive of {step['name']} does not unpack to exactly one folder.")
    os.makedirs(os.path.dirname(place), exist_ok=True)
    os.rename(f"{staging}/{tops[0]}", place)
    return place


def _copy_from_cache(step: Message, archive: str, log: str) -> bool:
    cache = os.environ.get("ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE", "")
    if not os.path.isdir(cache):
        return False
    name, sha = step["name"], step["sha"]
    line = f"Check if action archive '{name}@{sha}' already exists in cache directory '{cache}'"
    folder.write(log, f"[{folder.stamp()} INFO ActionManager] {line}\n", "a")
    try:
        shutil.copyfile(f"{cache}/{name.replace('/', '_')}/{sha}.tar.gz", archive)
    except OSError:
        return False
    return True
