"""What a host makes a pool's runners of."""

from dataclasses import replace
from typing import Any

from app.model.spec import Build, digest
from app.settings.hosts import Host, ProcessHost
from app.settings.pools import Pool


def build_of(pool: Pool, host: Host) -> Build:
    """A process is made the same whatever its size, so a new size costs it no workspace."""
    if isinstance(host, ProcessHost):
        return host.build
    given = {"image": pool.image, "cpus": pool.cpus, "memory": pool.memory, "gpus": pool.gpus}
    overrides: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    return replace(host.build, **overrides)


def env_hash_of(pool: Pool, host: Host) -> str:
    """Return a digest of the environment that the pool's runners get on the host."""
    return digest(sorted({**host.env, **pool.env}.items()))
