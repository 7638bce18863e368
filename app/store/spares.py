"""A second copy of each persistent runner's row, in a file of its own.

A runner without a row is a stray, and is removed with its folder. These copies keep a database that
was restored, or begun afresh, from costing a fleet its caches.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from app.model.runner import Kind, Runner
from app.store.database import StoreError

_RUNNER = TypeAdapter(Runner)


class Spares:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys: set[str] = set()

    def load(self) -> Iterator[Runner]:
        for path in self._folder.glob("*.json"):
            with suppress(OSError, ValidationError):  # the database has it too
                runner = _RUNNER.validate_json(path.read_bytes())
                self._keys.add(runner.key)
                yield runner

    def among(self, runners: Mapping[str, Runner | None]) -> dict[str, Runner | None]:
        return {
            key: runner
            for key, runner in runners.items()
            if key in self._keys or (runner and runner.kind is Kind.PERSISTENT)
        }

    def save(self, runners: Mapping[str, Runner | None]) -> None:
        """By key, with None for each that is gone."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for key, runner in runners.items():
                self._save(key, runner)
        except OSError as error:
            raise StoreError(f"{self._folder}: {error.strerror}") from error

    def _save(self, key: str, runner: Runner | None) -> None:
        path, draft = self._folder / f"{key}.json", self._folder / "draft"
        if runner:
            draft.write_bytes(_RUNNER.dump_json(runner))
            draft.replace(path)
            self._keys.add(key)
        else:
            path.unlink(missing_ok=True)
            self._keys.discard(key)
