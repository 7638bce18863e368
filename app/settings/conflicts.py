"""Finds settings that the operator asked for but that are not in force, and says what to do."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from app.model.problem import Problem, as_sentence, error, warning
from app.settings.describe import as_text, change_of, describe
from app.settings.fields import Change, SettingsError
from app.settings.layers import Layers
from app.settings.tree import Settings

PAGE = "/settings"


def not_loaded(path: Path, cause: Exception) -> Problem:
    """This is an error, and not a warning, because the daemon's next start would fail."""
    headline = "The config file was not loaded, so the old settings stay."
    next_step = f"Correct {path}, or the file that it names. The daemon notices by itself."
    return error("settings", "config", headline, next_step, PAGE, as_sentence(str(cause)))


def with_valid(layers: Layers, stored: Mapping[str, Any]) -> tuple[Layers, list[Problem]]:
    """Add the stored values to `layers`, except for values that the config file contradicts.

    Such a value must not stop the daemon, because only a running daemon can reset it.
    """
    layers = layers.with_stored({})
    if not stored or not layers.resolve().stored_settings:
        return layers, []
    try:
        layers.with_stored(stored).resolve()
        return layers.with_stored(dict(stored)), []
    except SettingsError:
        valid: dict[str, Any] = {}
        contradicted = []
    for key, value in stored.items():
        try:
            layers.with_stored({**valid, key: value}).resolve()
            valid[key] = value
        except SettingsError as cause:
            headline = f"The stored value of {key} is not in force."
            next_step = f"Run `stablehand settings reset {key}`."
            contradicted.append(
                warning("settings", f"stored:{key}", headline, next_step, PAGE, str(cause))
            )
    return layers.with_stored(valid), contradicted


def hidden_by_stored(
    settings: Settings, layers: Layers, overridden: Mapping[str, str]
) -> Iterator[Problem]:
    """Find edits of the file or the environment that have no effect because a stored value wins.

    `overridden` has the value that each stored value replaced on purpose, which is not reported.
    Values are compared after parsing, so `60s` does not hide `1m`.
    """
    stored_rows = (row for row in describe(settings, layers) if row.source == "stored")
    hiding = [
        row for row in stored_rows if row.hides and overridden.get(row.key) != repr(row.hides)
    ]
    if not hiding:
        return
    below = layers.with_stored({})
    lower = {row.key: row for row in describe(below.resolve(), below)}
    for row in hiding:
        if (hidden := lower[row.key]).value != row.value:
            stored, other = (as_text(each.value) or "none" for each in (row, hidden))
            yield warning(
                "settings",
                f"hidden:{row.key}",
                f"{row.key} is stored as `{stored}`, which hides `{other}` from the "
                f"{hidden.source}.",
                f"Put `{stored}` in the {hidden.source}, "
                f"or run `stablehand settings reset {row.key}` to use `{other}`.",
                PAGE,
            )


def start_up_values(settings: Settings) -> dict[str, Any]:
    fields = Settings.model_fields.items()
    return {key: getattr(settings, key) for key, f in fields if change_of(f) is Change.START_UP}


def awaiting_restart(running: Settings, wanted: Settings) -> Iterator[Problem]:
    for key, value in start_up_values(running).items():
        if getattr(wanted, key) != value:
            next_step = "Restart the daemon. Running jobs carry on."
            headline = f"{key} changes at the next restart."
            yield warning("settings", f"restart:{key}", headline, next_step, PAGE)
