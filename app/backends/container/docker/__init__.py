"""A container for each runner, on Docker or Podman. Needs the `docker` extra."""

from app.backends.container.docker.backend import DockerBackend
from app.backends.container.docker.engine import engine_at

__all__ = ["DockerBackend", "engine_at"]
