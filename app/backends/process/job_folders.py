"""Lists every folder that a process host's jobs are known to write to."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

from app.backends.machine.disks import DiskUse, Folder
from app.backends.process import temporary
from app.backends.process.accounts import job_users
from app.backends.process.environment import home_mode, link_targets
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import ProcessHost

_NEEDED = {"HOME", "TMPDIR", "TMP", "TEMP"}


def job_folders(config: HostConfig) -> Iterator[Folder]:
    """Yield each folder with its use. This function blocks, because it looks up an account."""
    host = cast(ProcessHost, config.host)
    yield host.root, DiskUse.RUNNERS
    if not (host.run_as or host.trust_jobs):
        return
    yield temporary.BASE, DiskUse.NEEDED  # Many programs write to /tmp whatever TMPDIR says.
    for variable, folder in config.env_folders:
        yield Path(folder), DiskUse.NEEDED if variable in _NEEDED else DiskUse.SHARED
    if "HOME" in host.env or not (host.links or home_mode(host) == "account"):
        return
    try:
        user = job_users(host).members[0]
        if home_mode(host) == "account":
            yield Path(user.home), DiskUse.NEEDED
        else:
            yield from ((target, DiskUse.SHARED) for target in link_targets(host, user).values())
    except BackendError:  # The check of the job users reports this error.
        return
