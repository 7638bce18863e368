"""Runs each runner in a Pod. This backend needs the `kubernetes` extra."""

from app.backends.container.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
