"""A Pod for each runner. Needs the `kubernetes` extra."""

from app.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
