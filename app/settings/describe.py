"""Every setting as a row: its value, where that came from, and whether it can be edited."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo

from app.settings.fields import Change, Section
from app.settings.layers import Layers, find
from app.settings.tree import Settings


@dataclass(frozen=True)
class Row:
    key: str
    value: Any  # as JSON, in the form that a person would write
    source: str  # stored, environment, file or default
    change: Change
    description: str
    hides: dict[str, Any]  # the values that lower layers give, by source

    @property
    def editable(self) -> bool:
        return self.change is Change.LIVE


def describe(settings: Settings, layers: Layers) -> list[Row]:
    rows = []
    for path, field, value in leaves(settings):
        key = ".".join(path)
        lower = {"environment": find(layers.environment, path), "file": find(layers.file, path)}
        given = {"stored": layers.stored[key]} if key in layers.stored else {}
        given |= {source: value for source, value in lower.items() if value is not None}
        source, *hidden = given or ["default"]
        hides = {layer: _shown(path, given[layer]) for layer in hidden}
        description = field.description or ""
        rows.append(Row(key, _shown(path, value), source, change_of(field), description, hides))
    return rows


def change_of(field: FieldInfo) -> Change:
    return next((mark for mark in field.metadata if isinstance(mark, Change)), Change.FILE)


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
    """Job variables often hold credentials, so only their names are shown."""
    return dict.fromkeys(value, "(hidden)") if path[-1] == "env" else value
