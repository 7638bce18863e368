"""What a user asks of a replay: `KEY=VALUE` changes to the settings, and a start-up time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from app.capacity.work import HOUR
from app.settings import Settings, SettingsError
from app.settings.fields import parse_duration
from app.settings.layers import Layers, parse_text


def parse_changes(lines: Iterable[str]) -> dict[str, Any]:
    changes = {}
    for line in filter(str.strip, lines):
        key, equals, value = map(str.strip, line.partition("="))
        if not (key and equals and value):
            raise SettingsError(f"{line!r} is not a change; write it like hosts.local.ceiling=4")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        changes[key] = None if value == "null" else parse_text(value[1:-1] if is_quoted else value)
    return changes


def parse_startup(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise SettingsError(f"startup: {error}") from None
    if seconds > HOUR:
        raise SettingsError("startup: must be 1h at most")
    return seconds


def proposed(layers: Layers, changes: Mapping[str, Any]) -> Settings:
    """Any setting may change here, and a host or a pool may be new."""
    file = dict(layers.file)
    for section, _, rest in (key.partition(".") for key in changes):
        if section in ("hosts", "pools") and rest:
            file[section] = {rest.partition(".")[0]: {}, **file.get(section, {})}
    return replace(layers, file=file).with_stored({**layers.stored, **changes}).resolve()
