"""Describes the settings with their sources, their sections, and the choices that a form offers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from app.settings import Settings
from app.settings.describe import Row, as_text, leaves
from app.settings.fields import Change

# Each table of the config has a title and a summary here. The page lists them in this order.
SECTIONS = {
    "": ("General", "Autoscaling, priorities, addresses and folders"),
    "hosts": ("Host", "Its limits, and how it runs jobs"),
    "pools": ("Pool", "Its labels, repos, limits and trust"),
    "admission": ("Job hooks", "Holding jobs on persistent runners until there is room"),
    "prewarm": ("Pre-warming", "Starting runners ahead of a forecast rush"),
    "downloads": ("Download cache", "What is cached on each host"),
    "alerts": ("Alerts", "Who is told of problems, and when"),
    "history": ("History", "How much is fetched, and how long it is kept"),
    "github": ("GitHub", "The App and its keys"),
    "poll": ("Polling", "How often GitHub is read"),
    "network": ("Network", "The proxy and certificates"),
}


@dataclass(frozen=True)
class SettingView:
    key: str
    value: Any
    source: str
    editable: bool
    change: Change
    description: str
    hides: dict[str, Any]


def setting_view(row: Row) -> SettingView:
    return SettingView(**vars(row))


@dataclass(frozen=True)
class SettingsSection:
    key: str  # This is a prefix such as `poll` or `hosts.local`, or empty for the top level.
    title: str
    summary: str
    rows: list[Row]  # These settings can be edited on the page, or have been changed.
    other_rows: list[Row]
    changed: int


def sections_of(rows: Iterable[Row]) -> list[SettingsSection]:
    by_prefix = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.change is not Change.LIVE):
        by_prefix[row.key.rpartition(".")[0]].append(row)
    sections = []
    for key in sorted(by_prefix, key=lambda key: list(SECTIONS).index(key.partition(".")[0])):
        (table, _, name), own = key.partition("."), by_prefix[key]
        title, summary = SECTIONS[table]
        first = [row for row in own if row.change is Change.LIVE or is_changed(row)] or own
        rest, changed = [row for row in own if row not in first], sum(map(is_changed, own))
        title = f"{title} {name}".strip()
        sections.append(SettingsSection(key, title, summary, first, rest, changed))
    return sections


def is_changed(row: Row) -> bool:
    return row.source != "default"


def mentions(row: Row, words: str) -> bool:
    """Tell whether each word is in a setting's key, description or shown value."""
    text = f"{row.key} {row.description} {as_text(row.value)}".casefold()
    return all(word in text for word in words.casefold().split())


def choices(settings: Settings) -> dict[str, tuple[str, ...]]:
    """Return the allowed words of each setting that takes one of a few words."""
    found = {}
    for path, field, _ in leaves(settings):
        if field.annotation is bool:
            found[".".join(path)] = tuple(map(as_text, (True, False)))
        elif get_origin(field.annotation) is Literal:
            found[".".join(path)] = get_args(field.annotation)
    return found
