"""What a user asks of a replay: `KEY=VALUE` changes to the settings, and a start-up time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from app.capacity.work import HOUR
from app.settings import Settings, SettingsError
from app.settings.layers import Layers, did_you_mean, parse_text
from app.settings.quantities import parse_duration

# A new name is meant only when this comes with it. Otherwise it is a typing error.
_MAKES_NEW = {"hosts": "backend", "pools": "labels"}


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


def running_nothing(layers: Layers) -> Layers:
    """A replay runs no job, so a process host need not say who would."""
    hosts = layers.file.get("hosts")
    if not isinstance(hosts, dict):
        return layers
    trusting = {
        name: {**host, "trust_jobs": True}
        for name, host in hosts.items()
        if isinstance(host, dict) and host.get("backend", "process") == "process"
    }
    return replace(layers, file={**layers.file, "hosts": hosts | trusting})


def proposed(layers: Layers, changes: Mapping[str, Any]) -> Settings:
    """Any setting may change here, and a host or a pool may be new."""
    current, file = layers.resolve(), dict(layers.file)
    for key in changes:
        section, name, *_ = f"{key}.".split(".")
        if section not in _MAKES_NEW or name in (known := getattr(current, section)):
            continue
        if (needed := f"{section}.{name or 'NAME'}.{_MAKES_NEW[section]}") not in changes:
            hint = did_you_mean(name, known) or "."
            raise SettingsError(
                f"{key}: no such name in [{section}]{hint} To add it, set {needed}."
            )
        new = {"backend": changes[needed]} if section == "hosts" else {}
        file[section] = {**file.get(section, {}), name: new}
    changed = replace(layers, file=file).with_stored({**layers.stored, **changes})
    return running_nothing(changed).resolve()
