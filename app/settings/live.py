"""The settings in force. A change applies whole, or is reported and changes nothing."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from app.clock import Clock, Signal
from app.settings.credentials import load_credentials
from app.settings.describe import Row, change_of, describe
from app.settings.fields import Change, SettingsError
from app.settings.layers import Layers, did_you_mean
from app.settings.tree import Settings

log = logging.getLogger(__name__)

WATCH_INTERVAL = 1.0
_START_UP_KEYS = [
    key for key, field in Settings.model_fields.items() if change_of(field) is Change.START_UP
]


class UnknownSetting(SettingsError):
    pass


class Keeper(Protocol):
    """Where stored settings are kept."""

    async def load(self) -> dict[str, Any]: ...
    async def put(self, key: str, value: Any) -> None: ...
    async def delete(self, key: str) -> None: ...


class LiveSettings:
    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self.path = path
        self._environ = environ
        self._loaded_stamp = self._stamp(path)
        self.layers = Layers.read(path, environ)
        self.current = self.layers.resolve()
        self.credentials = load_credentials(self.current.github)
        self._file_error: str | None = None
        self._not_in_force: list[str] = []
        self.changed = Signal()
        self._stored: dict[str, Any] = {}
        self._editing = asyncio.Lock()

    async def attach(self, keeper: Keeper) -> None:
        """Add the stored layer, which can be read only once `state_dir` is known."""
        self._keeper = keeper
        self._stored = await keeper.load()
        self._apply(self.layers)

    @property
    def problems(self) -> list[str]:
        """What was asked for but is not in force, a sentence each."""
        return [*filter(None, [self._file_error]), *self._not_in_force]

    @property
    def set_aside(self) -> list[str]:
        """Keys whose stored values are not in force."""
        return [key for key in self._stored if key not in self.layers.stored]

    def rows(self) -> list[Row]:
        return describe(self.current, self.layers)

    def row(self, key: str) -> Row:
        rows = {row.key: row for row in self.rows()}
        if key not in rows:
            raise UnknownSetting(f"{key}: unknown setting{did_you_mean(key, rows)}")
        return rows[key]

    def preview(self, changes: Mapping[str, Any]) -> Settings:
        """The settings as they would be with `changes` stored."""
        for key in changes:
            self._check_editable(key)
        return self.layers.with_stored({**self.layers.stored, **changes}).resolve()

    async def store(self, key: str, value: Any) -> None:
        async with self._editing:
            self.preview({key: value})
            await self._keeper.put(key, value)
            self._stored[key] = value
            self._apply(self.layers)
        log.info("%s is now %r", key, value)

    async def reset(self, key: str) -> None:
        async with self._editing:
            if key not in self._stored:
                self._check_editable(key)
            rest = {k: value for k, value in self.layers.stored.items() if k != key}
            self.layers.with_stored(rest).resolve()
            await self._keeper.delete(key)
            self._stored.pop(key, None)
            self._apply(self.layers)
        log.info("%s is reset", key)

    def reload(self) -> None:
        """Read the file and the credentials again. Raises, and changes nothing, if they are bad."""
        layers = Layers.read(self.path, self._environ)
        self.credentials = load_credentials(layers.resolve().github)
        self._file_error = None
        self._apply(layers)

    async def watch(self, clock: Clock) -> None:
        """Reload once a changed file has stopped changing, since editors save in steps."""
        previous = self._loaded_stamp
        while True:
            await clock.sleep(WATCH_INTERVAL)
            stamp = self._stamp(self.path)
            if stamp == previous != self._loaded_stamp:
                self._loaded_stamp = stamp
                self._reload_or_report()
            previous = stamp

    def _reload_or_report(self) -> None:
        try:
            if not self.path.exists():
                raise SettingsError(f"{self.path} is gone")
            self.reload()
            log.info("reloaded %s", self.path)
        except SettingsError as error:
            self._file_error = f"The config file was not loaded, so the old settings stay. {error}"
            log.error("%s", self._file_error)
            self.changed.send()

    @staticmethod
    def _stamp(path: Path) -> tuple[int, int] | None:
        try:
            stat = path.stat()
        except OSError:
            return None
        return stat.st_mtime_ns, stat.st_size

    def _check_editable(self, key: str) -> None:
        row = self.row(key)
        if not row.editable:
            raise SettingsError(f"{key} is {row.change.value}: set it in {self.path}")

    def _apply(self, layers: Layers) -> None:
        self.layers, problems = with_valid(layers, self._stored)
        settings = self.layers.resolve()
        fixed = {key: getattr(self.current, key) for key in _START_UP_KEYS}
        problems += [
            f"{key} changes at the next restart."
            for key, value in fixed.items()
            if getattr(settings, key) != value
        ]
        self.current, self._not_in_force = settings.model_copy(update=fixed), problems
        self.changed.send()


def with_valid(layers: Layers, stored: Mapping[str, Any]) -> tuple[Layers, list[str]]:
    """Set aside stored values that the file contradicts: only a running daemon can reset them."""
    try:
        layers.with_stored(stored).resolve()
        return layers.with_stored(dict(stored)), []
    except SettingsError:
        valid: dict[str, Any] = {}
        problems = []
    for key, value in stored.items():
        try:
            layers.with_stored({**valid, key: value}).resolve()
            valid[key] = value
        except SettingsError as error:
            problems.append(f"The stored value of {key} is not in force. {error}")
    return layers.with_stored(valid), problems
