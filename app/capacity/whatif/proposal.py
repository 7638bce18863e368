"""Parses and applies a replay's options: `KEY=VALUE` changes, and a start-up time."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from app.capacity.series import HOUR
from app.settings import SettingsError
from app.settings.hosts import HOST_KINDS
from app.settings.layers import Layers, did_you_mean, parse_text
from app.settings.quantities import parse_duration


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
    """Turn off the check that jobs cannot reach secrets, since a replay runs no job."""
    return replace(layers, runs_jobs=False)


def proposed(layers: Layers, changes: Mapping[str, Any]) -> Layers:
    """Return the settings with `changes` applied.

    Any setting may change, and a host or a pool may be new. A new host is another machine, and
    joins every pool unless the changes say otherwise.
    """
    current, file, stored = layers.resolve(), dict(layers.file), dict(layers.stored)
    for name in _new_names("pools", "labels", current.pools, changes):
        file["pools"] = {**file.get("pools", {}), name: {}}
    for name in (hosts := _new_names("hosts", "backend", current.hosts, changes)):
        backend = changes.get(f"hosts.{name}.backend", "process")
        kind = HOST_KINDS.get(str(backend))
        place = {"ssh": name} if kind and kind.works_over_ssh else {}
        file["hosts"] = {**file.get("hosts", {}), name: {"backend": backend, **place}}
    for name, pool in current.pools.items():
        if hosts and pool.hosts is not None:
            stored[f"pools.{name}.hosts"] = [*pool.hosts, *hosts]
    return running_nothing(replace(layers, file=file).with_stored({**stored, **changes}))


def _new_names(
    section: str, proof: str, known: Collection[str], changes: Mapping[str, Any]
) -> list[str]:
    """Return the names of the hosts or pools that `changes` add to `section`.

    A name that may be a typo is refused, unless `changes` also give its setting named by `proof`.
    """
    paths = (f"{key}.".split(".") for key in changes)
    names = [*dict.fromkeys(p[1] for p in paths if p[0] == section and p[1] not in known)]
    for name in names:
        hint, needed = did_you_mean(name, known), f"{section}.{name or 'NAME'}.{proof}"
        if needed not in changes and (hint or not name or section == "pools"):
            raise SettingsError(
                f"{section}.{name}: no such name in [{section}]{hint or '.'} "
                f"To add it, set {needed}."
            )
    return names
