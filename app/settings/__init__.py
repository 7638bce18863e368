"""Builds the typed settings from their layers: stored, environment, file and default."""

from app.settings.fields import SettingsError
from app.settings.hosts import DockerHost, Host, KubernetesHost, ProcessHost
from app.settings.pools import Pool
from app.settings.tree import Settings

__all__ = [
    "DockerHost",
    "Host",
    "KubernetesHost",
    "Pool",
    "ProcessHost",
    "Settings",
    "SettingsError",
]
