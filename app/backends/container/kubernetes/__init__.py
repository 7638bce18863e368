"""A Pod for each runner. Needs the `kubernetes` extra."""

from app.backends.container.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
