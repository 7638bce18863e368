"""Works out the image, size, user and environment that a pool's runners get on a host."""

from dataclasses import replace
from typing import Any

from app.model.spec import Build, digest
from app.settings.hosts import Host
from app.settings.pools import Pool


def build_of(pool: Pool, host: Host) -> Build:
    """Return the host's build, with the pool's image and size if the host runs images.

    A process's build leaves the size out, so that a new size does not replace its workspace.
    """
    if not host.runs_images:
        return host.build
    given = {"image": pool.image, "cpus": pool.cpus, "memory": pool.memory, "gpus": pool.gpus}
    given |= {"disk": pool.disk} if host.build.disk else {}
    overrides: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    return replace(host.build, **overrides)


def env_hash_of(pool: Pool, host: Host) -> str:
    """Return a digest of the environment that the pool's runners get on the host."""
    return digest(sorted({**host.env, **pool.env}.items()))
