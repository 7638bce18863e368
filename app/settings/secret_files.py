"""Reads the files that keep job variables and alert URLs out of the config file.

They are read on the daemon's machine, also for a host that is reached over SSH. No error quotes
them.
"""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from dotenv.parser import parse_stream

from app.settings.alerts import RECEIVER_URL, WEB_URL
from app.settings.fields import VARIABLE_NAME, SettingsError, read_file
from app.settings.hosts import BaseHost
from app.settings.pools import Pool
from app.settings.tree import Settings

_HostOrPool = TypeVar("_HostOrPool", bound=BaseHost | Pool)


@dataclass(frozen=True, repr=False)
class SecretFiles:
    variables: Mapping[Path, Mapping[str, str]] = field(default_factory=dict)
    alert_urls: tuple[str, ...] = ()
    heartbeat_url: str | None = None

    @classmethod
    def read(cls, settings: Settings) -> Self:
        urls_file, heartbeat_file = settings.alerts.urls_file, settings.alerts.heartbeat_url_file
        return cls(
            {path: _variables_in(key, path) for key, path in settings.env_files.items()},
            _urls_in(urls_file) if urls_file else (),
            _heartbeat_url_in(heartbeat_file) if heartbeat_file else None,
        )

    def added_to(self, settings: Settings) -> Settings:
        """Merge the files' values into `env` and `[alerts]`, so no other code deals with files."""
        changes: dict[str, Any] = {}
        if self.variables:
            changes["hosts"] = {name: self._with_env(h) for name, h in settings.hosts.items()}
            changes["pools"] = {name: self._with_env(p) for name, p in settings.pools.items()}
        if self.alert_urls or self.heartbeat_url:
            alerts = settings.alerts
            heartbeat_url = alerts.heartbeat_url or self.heartbeat_url
            changes["alerts"] = alerts.model_copy(
                update={"urls": alerts.urls + self.alert_urls, "heartbeat_url": heartbeat_url}
            )
        return settings.model_copy(update=changes) if changes else settings

    def _with_env(self, section: _HostOrPool) -> _HostOrPool:
        if section.env_file is None:
            return section
        env = {**self.variables.get(section.env_file, {}), **section.env}
        return section.model_copy(update={"env": env})  # type: ignore[return-value]


def _text_of(setting: str, path: Path) -> str:
    """Read a file of secrets, and refuse an empty one, which a failed decryption may leave."""
    text = read_file(setting, path)
    if not text.strip():
        raise SettingsError(f"{setting}: {path} is empty; if that is meant, put a # comment in it")
    return text


def _variables_in(setting: str, path: Path) -> dict[str, str]:
    variables = {}
    for name, value, (text, line), is_malformed in parse_stream(
        io.StringIO(_text_of(setting, path))
    ):
        if name is None and not is_malformed:
            continue
        if name is None or value is None or "\0" in value or not re.fullmatch(VARIABLE_NAME, name):
            # The parser's line number is that of the blank lines before the entry.
            line += text.removesuffix(text.lstrip()).count("\n")
            raise SettingsError(f"{setting}: line {line} of {path} is not like NAME=value")
        variables[name] = value
    return variables


def _entries_in(setting: str, path: Path) -> dict[int, str]:
    """Return the lines that are neither blank nor a comment, by their numbers."""
    lines = enumerate(map(str.strip, _text_of(setting, path).split("\n")), start=1)
    return {number: line for number, line in lines if line and not line.startswith("#")}


def _urls_in(path: Path) -> tuple[str, ...]:
    urls = _entries_in("alerts.urls_file", path)
    for number, url in urls.items():
        if not re.fullmatch(RECEIVER_URL, url):
            raise SettingsError(
                f"alerts.urls_file: line {number} of {path} is not a URL like ntfy://example.com/ci"
            )
    return tuple(urls.values())


def _heartbeat_url_in(path: Path) -> str | None:
    url = "\n".join(_entries_in("alerts.heartbeat_url_file", path).values())
    if url and not re.fullmatch(WEB_URL, url):
        raise SettingsError(f"alerts.heartbeat_url_file: {path} must hold one web address")
    return url or None
