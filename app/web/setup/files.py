"""Adding to the config file. It only ever gains lines, so what its owner wrote there stays."""

import os
import stat
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from app.settings import Settings
from app.settings.layers import Layers, find
from app.web.disk import write_whole

_BOM = "\ufeff"


class NotWritten(Exception):
    """Why the config file is as it was."""


class Entry(NamedTuple):
    key: str
    value: Any
    comment: str = ""

    def __str__(self) -> str:
        line = tomli_w.dumps({self.key: self.value}).rstrip()
        if isinstance(self.value, list) and len(self.value) == 1:
            line = "".join(map(str.strip, line.split("\n"))).removesuffix(",]") + "]"
        return f"{line}  # {self.comment}\n" if self.comment else f"{line}\n"


@dataclass(frozen=True)
class Table:
    name: str  # dotted
    comment: str
    entries: list[Entry]

    def __str__(self) -> str:
        return f"# {self.comment}\n[{self.name}]\n{self.body()}"

    def body(self, prefix: str = "") -> str:
        return "".join(f"{prefix}{entry}" for entry in self.entries)


def to_paste(layers: Layers, tables: Iterable[Table]) -> str:
    """Each section is whole, with what the file has there already, so that it can replace that."""
    sections = []
    for table in tables:
        present = find(layers.file, table.name.split(".")) or {}
        entries = {key: Entry(key, value) for key, value in present.items()}
        entries |= {entry.key: entry for entry in table.entries}
        sections.append(str(replace(table, entries=list(entries.values()))))
    return "\n".join(sections)


def check(layers: Layers, tables: Iterable[Table]) -> Settings:
    """The settings as they would be with `tables` in the file. Raises SettingsError."""
    file = layers.file
    for table in tables:
        file = _with(file, table.name.split("."), table)
    return replace(layers, file=file).resolve()


def why_unwritable(path: Path) -> str | None:
    path = path.resolve()
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
        return f"{path} is read-only."
    folder = next(parent for parent in path.parents if parent.exists())
    return None if os.access(folder, os.W_OK) else f"The folder {folder} is read-only."


def add(path: Path, tables: Iterable[Table]) -> None:
    if reason := why_unwritable(path):
        raise NotWritten(reason)
    try:
        exists = path.exists()
        text = path.read_bytes().decode() if exists else ""
        mode = stat.S_IMODE(path.stat().st_mode) if exists else 0o600
        write_whole(path.resolve(), extended(text, tables), mode)
    except (OSError, ValueError) as error:
        raise NotWritten(f"{path} could not be changed: {error}") from None


def extended(text: str, tables: Iterable[Table]) -> str:
    mark, text = (_BOM, text[1:]) if text.startswith(_BOM) else ("", text)
    for table in tables:
        text = _extended(text, table)
    return mark + text


def _extended(text: str, table: Table) -> str:
    """The parser judges each way to add the table, so no layout of the file can mislead us."""
    wanted = _with(tomllib.loads(text), table.name.split("."), table)
    newline = "\r\n" if "\r\n" in text else "\n"
    for before, addition, after in _placements(text, table):
        candidate = before + addition.replace("\n", newline) + after
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(candidate) == wanted:
                return candidate
    raise ValueError(f"its `{table.name}` cannot be added to without rewriting it")


def _placements(text: str, table: Table) -> Iterator[tuple[str, str, str]]:
    """As a new section, under the header that is there, or beside dotted keys at the top."""
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    yield text, f"{gap}{table}", ""
    end = 0
    for line in text.split("\n"):
        end += len(line) + 1
        if line.lstrip().startswith("[") and table.name in line:
            yield text[:end], ("\n" if end > len(text) else "") + table.body(), text[end:]
    yield "", table.body(f"{table.name}."), text


def _with(tree: dict[str, Any], path: list[str], table: Table) -> dict[str, Any]:
    if not path:
        return tree | {entry.key: entry.value for entry in table.entries}
    return tree | {path[0]: _with(tree.get(path[0], {}), path[1:], table)}
