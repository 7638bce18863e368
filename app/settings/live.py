"""Holds the settings in force. A change applies whole, or is reported and changes nothing."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from app.clock import Clock, Signal
from app.model.problem import Problem
from app.settings.conflicts import (
    awaiting_restart,
    hidden_by_stored,
    not_loaded,
    start_up_values,
    with_valid,
)
from app.settings.credentials import load_credentials
from app.settings.describe import Row, describe
from app.settings.fields import Change, SettingsError
from app.settings.layers import Layers, did_you_mean
from app.settings.network import load_network
from app.settings.secret_files import SecretFiles
from app.settings.tree import Settings

log = logging.getLogger(__name__)

WATCH_INTERVAL = 1.0

Stamps = dict[Path, tuple[int, ...] | None]


class UnknownSetting(SettingsError):
    pass


class Keeper(Protocol):
    """A keeper saves the stored settings across restarts."""

    async def load(self) -> dict[str, Any]: ...
    async def load_overridden(self) -> dict[str, str]: ...
    async def store(self, key: str, value: Any, overridden: Mapping[str, str]) -> None: ...
    async def delete(self, key: str) -> None: ...


class LiveSettings:
    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self.path = path
        self._environ = environ
        self._stamps: Stamps = {}
        self.layers = self._load()
        self.current = self.layers.resolve()
        self.changed = Signal()
        self._load_failure: list[Problem] = []
        self._conflicts: list[Problem] = []
        self._stored: dict[str, Any] = {}
        # This has the lower layers' values at the time when each key was stored.
        self._overridden: dict[str, str] = {}
        self._editing = asyncio.Lock()

    async def attach(self, keeper: Keeper) -> None:
        """Add the stored layer, which can be read only once `state_dir` is known."""
        self._keeper = keeper
        self._stored, self._overridden = await keeper.load(), await keeper.load_overridden()
        self._apply(self.layers)

    @property
    def not_in_force(self) -> list[Problem]:
        return [*self._load_failure, *self._conflicts]

    @property
    def problems(self) -> list[str]:
        return [each.summary for each in self.not_in_force]

    @property
    def set_aside(self) -> list[str]:
        """These keys have stored values that are not in force."""
        return [key for key in self._stored if key not in self.layers.stored]

    def rows(self) -> list[Row]:
        return describe(self.current, self.layers)

    def row(self, key: str) -> Row:
        rows = {row.key: row for row in self.rows()}
        if key not in rows:
            raise UnknownSetting(f"{key}: unknown setting{did_you_mean(key, rows)}")
        return rows[key]

    def preview(self, changes: Mapping[str, Any]) -> Settings:
        """Return the settings as they would be with `changes` stored."""
        for key in changes:
            self._check_live(key)
        return self.layers.with_stored({**self.layers.stored, **changes}).resolve()

    async def store(self, key: str, value: Any) -> None:
        async with self._editing:
            self.preview({key: value})
            if not self.current.stored_settings:
                raise SettingsError(f"`stored_settings` is false: set {key} in {self.path}")
            layers = self.layers.with_stored({**self.layers.stored, key: value})
            hides = next(row.hides for row in describe(layers.resolve(), layers) if row.key == key)
            overridden = self._overridden | {key: repr(hides)}
            await self._keeper.store(key, value, overridden)
            self._stored[key], self._overridden = value, overridden
            self._apply(self.layers)
        log.info("%s is now %r", key, value)

    async def reset(self, key: str) -> None:
        async with self._editing:
            if key not in self._stored:
                self._check_live(key)
            rest = {k: value for k, value in self.layers.stored.items() if k != key}
            self.layers.with_stored(rest).resolve()
            await self._keeper.delete(key)
            self._stored.pop(key, None)
            self._apply(self.layers)
        log.info("%s is reset", key)

    def reload(self, may_be_empty: bool = True) -> None:
        """Read the config and the files that it names. If one is bad, raise and change nothing."""
        layers = self._load(may_be_empty)
        self._load_failure = []
        self._apply(layers)

    def reload_or_report(self) -> None:
        try:
            # A file that a failed deployment emptied must not remove every host.
            self.reload(may_be_empty=not self.layers.file)
            log.info("reloaded %s", self.path)
        except (SettingsError, OSError) as error:
            self._load_failure = [not_loaded(self.path, error)]
            log.error("%s", self._load_failure[0].summary)
            self.changed.send()

    async def watch(self, clock: Clock) -> None:
        """Reload once changed files have stopped changing, since editors save in steps."""
        previous = self._stamps
        while True:
            await clock.sleep(WATCH_INTERVAL)
            stamps = _stamps_of(*self._stamps)
            if stamps == previous != self._stamps:
                self.reload_or_report()
            previous = stamps

    def _load(self, may_be_empty: bool = True) -> Layers:
        """Read the config and its files. Each is stamped first, so no later change is missed."""
        self._stamps = _stamps_of(self.path)
        layers = Layers.read(self.path, self._environ)
        if not (layers.file or may_be_empty):
            raise SettingsError(f"{self.path} is gone, or empty of settings")
        settings = layers.resolve()
        self._stamps |= _stamps_of(*settings.watched_files.values())
        secret_files = SecretFiles.read(settings)
        loaded = load_credentials(settings.github), load_network(settings.network)
        self.credentials, self.network = loaded
        return replace(layers, secret_files=secret_files)

    def _check_live(self, key: str) -> None:
        if (change := self.row(key).change) is not Change.LIVE:
            raise SettingsError(f"{key} is {change.value}: set it in {self.path}")

    def _apply(self, layers: Layers) -> None:
        self.layers, contradicted = with_valid(layers, self._stored)
        settings = self.layers.resolve()
        self._conflicts = [
            *contradicted,
            *hidden_by_stored(settings, self.layers, self._overridden),
            *awaiting_restart(self.current, settings),
        ]
        self.current = settings.model_copy(update=start_up_values(self.current))
        self.changed.send()


def _stamps_of(*paths: Path) -> Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Identify a file's version. The inode counts, as a new file may copy the size and date."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size
