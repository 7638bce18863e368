"""The file that `backup` writes and `restore` reads: a zip archive with a list of its members.

A member's name says what the member is, and never where it is restored to. An archive may come from
anywhere, so only the names below are accepted.
"""

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from app.files import replacing
from app.store.backup import back_up
from app.store.errors import StoreError
from app.store.file import FILE_NAME

FORMAT = 1
CONFIG = "stablehand.toml"
STATE = "state/"  # This is followed by a path in `state_dir`.
NAMED = "named/"  # This is followed by the key of the setting that names the file.
DATABASE = f"{STATE}{FILE_NAME}"
INSTALL_ID = f"{STATE}install-id"
RUNNER_STATE = ("hosts.json", "persistent", "runners")

_MANIFEST = "manifest.json"
_LARGEST_TEXT = 50_000_000  # A larger member is never read into memory.
_PART = r"\w[\w.@+-]*"
_MEMBER = re.compile(
    "|".join(map(re.escape, (CONFIG, DATABASE, INSTALL_ID)))
    + rf"|{NAMED}{_PART}(/{_PART})?"
    + rf"|{STATE}({'|'.join(map(re.escape, RUNNER_STATE))})(/{_PART}){{0,4}}"
)


class BadArchive(StoreError):
    def __init__(self, path: Path, detail: object) -> None:
        super().__init__(f"{path} is not a sound backup ({detail}). Nothing was changed.")


class Archive:
    """An open backup, of which every member has passed its checksum."""

    def __init__(self, zip: zipfile.ZipFile) -> None:
        self._zip = zip
        manifest = json.loads(self.read(_MANIFEST))
        if manifest["format"] != FORMAT:
            raise ValueError("a newer Stablehand wrote it")
        self.members: list[str] = manifest["members"]
        if sorted(zip.namelist()) != sorted({_MANIFEST, DATABASE, *self.members}):
            raise ValueError("its files do not match its manifest")
        for name in self.members:
            if not _MEMBER.fullmatch(name):
                raise ValueError(f"it holds {name!a:.80}, which no backup does")
        if zip.testzip():
            raise ValueError("a checksum is wrong")

    def size_of(self, name: str) -> int:
        return self._zip.getinfo(name).file_size

    def read(self, name: str) -> bytes:
        if self.size_of(name) > _LARGEST_TEXT:
            raise StoreError(f"{name} in the backup is too large. Nothing was changed.")
        return self._zip.read(name)

    def copy(self, name: str, destination: Path) -> None:
        with self._zip.open(name) as source, destination.open("wb") as copy:
            shutil.copyfileobj(source, copy)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    with path.open("rb") as file:
        if file.read(6) == b"SQLite":
            raise BadArchive(path, "it is a database alone, such as `history backup` writes")
        try:
            archive = Archive(zipfile.ZipFile(file))
        except Exception as error:  # zipfile and its decompressors raise many kinds of error.
            raise BadArchive(path, error) from None
        yield archive


def write(destination: Path, state_dir: Path, files: Mapping[str, Path]) -> None:
    """Archive the state and `files`, whose keys are member names. A failure replaces nothing."""
    destination = destination.resolve()
    with (
        replacing(destination, durable=True) as draft,
        tempfile.TemporaryDirectory(dir=destination.parent, prefix=".stablehand-") as scratch,
    ):
        database = Path(scratch, FILE_NAME)
        back_up(state_dir / FILE_NAME, database)
        with zipfile.ZipFile(draft.name, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zip:
            for name, path in {DATABASE: database, **files}.items():
                _add(zip, name, path)
            for name, path in _runner_state(state_dir):
                with suppress(FileNotFoundError):  # The file's runner has just ended.
                    _add(zip, name, path)
            zip.writestr(_MANIFEST, json.dumps({"format": FORMAT, "members": zip.namelist()}))
        with opened(Path(draft.name)):
            pass


def _add(zip: zipfile.ZipFile, name: str, path: Path) -> None:
    zip.write(path, name)
    # This mode keeps the file private if someone extracts it with `unzip`.
    zip.getinfo(name).external_attr = 0o100600 << 16


def _runner_state(state_dir: Path) -> Iterator[tuple[str, Path]]:
    for top in (state_dir / name for name in RUNNER_STATE):
        below = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
        for path in (top, *below):
            name = f"{STATE}{path.relative_to(state_dir)}"
            if _MEMBER.fullmatch(name) and path.is_file() and not path.is_symlink():
                yield name, path
