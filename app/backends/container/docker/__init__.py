"""Runs each runner in a container, on Docker or Podman. This backend needs the `docker` extra."""

from app.backends.container.docker.backend import DockerBackend
from app.backends.container.docker.engine import engine_at

__all__ = ["DockerBackend", "engine_at"]
