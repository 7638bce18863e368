"""Keeps a spare copy of each persistent runner's row, in a file of its own.

A runner without a row is removed with its folder. With these copies, restoring the database or
starting a new one does not cost the runners their folders.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from app.files import write_atomically
from app.model.runner import Runner
from app.model.spec import Lifecycle
from app.settings import Settings
from app.store.errors import StoreError
from app.store.runner_records import dump, parse


class Spares:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys: set[str] = set()

    def load(self, settings: Settings) -> Iterator[Runner]:
        for path in self._folder.glob("*.json"):
            # If a copy cannot be read, the database's row is used.
            with suppress(OSError, ValueError, KeyError, TypeError):
                runner = parse(path.read_text("utf-8"), settings)
                self._keys.add(runner.key)
                yield runner

    def among(self, runners: Mapping[str, Runner | None]) -> dict[str, Runner | None]:
        return {
            key: runner
            for key, runner in runners.items()
            if key in self._keys or (runner and runner.kind is Lifecycle.PERSISTENT)
        }

    def save(self, runners: Mapping[str, Runner | None]) -> None:
        """Write each runner's copy, and delete the copy of each key that maps to None."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for key, runner in runners.items():
                self._save(key, runner)
        except OSError as error:
            raise StoreError(f"{self._folder}: {error.strerror}") from error

    def _save(self, key: str, runner: Runner | None) -> None:
        path = self._folder / f"{key}.json"
        if runner:
            write_atomically(path, dump(runner))
            self._keys.add(key)
        else:
            path.unlink(missing_ok=True)
            self._keys.discard(key)
