"""Stores a recommendation's settings, and remembers how to take them back."""

from collections.abc import Mapping, Sequence
from typing import Any

from app.capacity.whatif.trials import SettingChange
from app.settings.live import LiveSettings


class AppliedChanges:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._changes: Sequence[SettingChange] = ()
        # These are the stored values that the changes replaced.
        self._replaced: Mapping[str, Any] = {}

    @property
    def latest(self) -> Sequence[SettingChange]:
        """The changes applied last, or nothing if any of those settings has changed since."""
        stored = self._settings.layers.stored
        intact = all(key in stored and stored[key] == after for key, _, after in self._changes)
        return self._changes if intact else ()

    async def apply(self, changes: Sequence[SettingChange]) -> None:
        self._settings.preview({key: after for key, _, after in changes})
        stored = self._settings.layers.stored
        replaced = {key: stored[key] for key, _, _ in changes if key in stored}
        for key, _, after in changes:
            await self._settings.store(key, after)
        self._changes, self._replaced = changes, replaced

    async def undo(self) -> Sequence[SettingChange]:
        for key, _, _ in (changes := self.latest):
            if key in self._replaced:
                await self._settings.store(key, self._replaced[key])
            else:
                await self._settings.reset(key)
        self._changes = ()
        return changes
