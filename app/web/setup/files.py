"""Edits the config file, and keeps its owner's comments and layout."""

import os
import stat
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table as TomlTable

from app.files import read_text, write_secret
from app.settings import Settings
from app.settings.layers import Layers, find


class NotWritten(Exception):
    """The message says why the config file was left unchanged."""


class Entry(NamedTuple):
    key: str
    value: Any  # None removes the key.
    comment: str = ""


@dataclass(frozen=True)
class Table:
    name: str  # The name is dotted, like "hosts.local".
    entries: list[Entry] | None  # None removes the table.
    comment: str = ""


def to_paste(layers: Layers, tables: Iterable[Table]) -> str:
    """Return the tables as TOML, with their existing keys, so each can replace its old section."""
    document = tomlkit.document()
    for table in tables:
        if table.entries is not None:
            present = find(layers.file, table.name.split(".")) or {}
            entries = [*(Entry(*pair) for pair in present.items()), *table.entries]
            _apply(document, replace(table, entries=entries))
    return document.as_string()


def check(layers: Layers, tables: Iterable[Table]) -> Settings:
    """Return the settings as they would be with `tables` in the file, or raise SettingsError."""
    return replace(layers, file=_wanted(layers.file, tables)).resolve()


def why_unwritable(path: Path) -> str | None:
    path = path.resolve()
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
        return f"{path} is read-only."
    folder = next(parent for parent in path.parents if parent.exists())
    return None if os.access(folder, os.W_OK) else f"The folder {folder} is read-only."


def edit(path: Path, tables: list[Table]) -> None:
    """Write `tables` to the file, and make it private, as people often add secrets to it later."""
    if reason := why_unwritable(path):
        raise NotWritten(reason)
    try:
        text = read_text(path, newline="") if path.exists() else ""
        write_secret(path.resolve(), edited(text, tables))
    except (OSError, ValueError, TOMLKitError) as error:
        raise NotWritten(f"{path} could not be changed: {error}") from None


def edited(text: str, tables: list[Table]) -> str:
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    for table in tables:
        _apply(document, table)
    result = document.as_string().replace("\n", "\r\n" if "\r\n" in text else "\n")
    if tomllib.loads(result) != _wanted(tomllib.loads(text), tables):
        raise ValueError("its layout cannot be kept")
    return result


def _wanted(file: dict[str, Any], tables: Iterable[Table]) -> dict[str, Any]:
    plain = tomlkit.parse(tomlkit.dumps(file))
    for table in tables:
        _apply(plain, table)
    return plain.unwrap()


def _apply(document: tomlkit.TOMLDocument, table: Table) -> None:
    group, _, name = table.name.rpartition(".")
    if table.entries is None:
        (document.get(group, {}) if group else document).pop(name, None)
        if group and not document.get(group):
            document.pop(group, None)
        return
    if group and group not in document:
        document[group] = tomlkit.table(is_super_table=True)
    parent: Any = document[group] if group else document
    if name not in parent:
        parent[name] = tomlkit.table().comment(table.comment) if table.comment else {}
    section = parent[name]
    # tomlkit counts the comment above the next table as the end of this one.
    body = section.value.body if isinstance(section, TomlTable) else []
    tail: list[Any] = []
    while body and body[-1][0] is None:
        tail.insert(0, body.pop())
    for key, value, comment in table.entries:
        if value is None:
            section.pop(key, None)
        else:
            section[key] = item = tomlkit.item(value)
            if comment and isinstance(section, TomlTable):
                item.comment(comment)
    body.extend(tail)
