"""Lists every setting with its value, the value's source, and whether it can be edited."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_jsonable_python

from app.settings.fields import Change, Section, SettingsError, is_secret
from app.settings.layers import Layers, Tree, find
from app.settings.tree import Settings

_HIDDEN = "(hidden)"
_WORD = re.compile(r"""[^\s,"'\[\]{}]+""")


@dataclass(frozen=True)
class Row:
    key: str
    value: Any  # The value is JSON, in the form that a person would write.
    source: str  # This is "stored", "environment", "file" or "default".
    change: Change
    description: str
    hides: dict[str, Any]  # This maps each lower layer to the value that it gives in vain.
    editable: bool


def describe(settings: Settings, layers: Layers) -> list[Row]:
    rows = []
    for path, field, value in leaves(settings):
        key = ".".join(path)
        lower = {"environment": find(layers.environment, path), "file": find(layers.file, path)}
        given = {"stored": layers.stored[key]} if key in layers.stored else {}
        given |= {source: value for source, value in lower.items() if value is not None}
        # A secret that no layer gives comes from a file that the config names.
        source, *hidden = given or ["file" if value and is_secret(path) else "default"]
        hides = {layer: _shown(path, given[layer]) for layer in hidden}
        change, description = change_of(field), " ".join((field.description or "").split())
        editable = change is Change.LIVE and settings.stored_settings
        rows.append(Row(key, _shown(path, value), source, change, description, hides, editable))
    return rows


def tree_of(rows: Iterable[Mapping[str, Any]]) -> Tree:
    """Turn the rows that the API lists back into a tree, without defaults and hidden secrets."""
    tree: Tree = {}
    for row in rows:
        *sections, name = path = row["key"].split(".")
        table = tree
        for section in sections:
            table = table.setdefault(section, {})
        if row["source"] != "default" and not is_secret(path):
            table[name] = row["value"]
    return tree


def change_of(field: FieldInfo) -> Change:
    return next((mark for mark in field.metadata if isinstance(mark, Change)), Change.FILE)


def default_of(field: FieldInfo) -> JsonValue:
    """Return a field's default as a person writes it, or None if it has no fixed default."""
    fixed = not (field.is_required() or field.default_factory)
    if not fixed or field.default in (None, ()) or isinstance(field.default, Section):
        return None
    adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
    default: JsonValue = adapter.dump_python(field.default, mode="json")
    return default


def leaves(
    section: Section, prefix: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], FieldInfo, Any]]:
    values = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        child = getattr(section, name)
        if isinstance(child, Section):
            yield from leaves(child, (*prefix, name))
        elif isinstance(section, Settings) and isinstance(child, dict):
            for member_name, member in child.items():
                yield from leaves(member, (name, member_name))
        else:
            yield (*prefix, name), field, values[name]


def _shown(path: tuple[str, ...], value: Any) -> Any:
    if not (value and is_secret(path)):
        # The file may hold TOML's dates and times, which JSON lacks.
        return to_jsonable_python(value)
    return dict.fromkeys(value, _HIDDEN) if isinstance(value, dict) else _HIDDEN


def as_text(value: JsonValue) -> str:
    """Format a value for a form field or a table. `from_text` reads it back."""
    if value in (None, [], {}):
        return ""
    if isinstance(value, list) and all(isinstance(w, str) and _WORD.fullmatch(w) for w in value):
        return ", ".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def from_text(key: str, text: str, present: JsonValue) -> Any:
    """Parse what a person typed. Numbers and booleans stay text, for the settings to parse."""
    text = text.strip()
    if isinstance(present, list):
        if not re.search(r"""["'\[{]""", text):
            return text.replace(",", " ").split()
    elif text.lower() in ("", "none", "null"):
        return None
    try:
        return from_json(text) if text.startswith(("[", "{", '"')) else text
    except ValueError as error:
        if "{" in text:
            raise SettingsError(f"{key}: this is not valid JSON: {error}") from None
        return text
