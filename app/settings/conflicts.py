"""What somebody asked for that is not in force, and how to settle it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.settings.describe import as_text, change_of, describe
from app.settings.fields import Change, SettingsError
from app.settings.layers import Layers
from app.settings.tree import Settings


@dataclass(frozen=True)
class NotInForce:
    key: str  # the same for as long as it lasts
    summary: str
    next_step: str
    is_error: bool = False  # the next start would fail


def not_loaded(path: Path, error: Exception) -> NotInForce:
    summary = f"The config file was not loaded, so the old settings stay. {str(error).rstrip('.')}"
    summary += "" if summary.endswith("?") else "."
    next_step = f"Correct {path}, or the file that it names. The daemon notices by itself."
    return NotInForce("config", summary, next_step, is_error=True)


def with_valid(layers: Layers, stored: Mapping[str, Any]) -> tuple[Layers, list[NotInForce]]:
    """Set aside stored values that the file contradicts: only a running daemon can reset them."""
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
        except SettingsError as error:
            summary = f"The stored value of {key} is not in force. {error}"
            next_step = f"Run `stablehand settings reset {key}`."
            contradicted.append(NotInForce(f"stored:{key}", summary, next_step))
    return layers.with_stored(valid), contradicted


def hidden_by_stored(
    settings: Settings, layers: Layers, overridden: Mapping[str, str]
) -> Iterator[NotInForce]:
    """`overridden` has what each value hid when it was stored, which was meant. Values are compared
    as the settings read them, so `60s` does not hide `1m`."""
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
            yield NotInForce(
                f"hidden:{row.key}",
                f"{row.key} is stored as `{stored}`, which hides `{other}` from the "
                f"{hidden.source}.",
                f"Put `{stored}` in the {hidden.source}, "
                f"or run `stablehand settings reset {row.key}` to use `{other}`.",
            )


def start_up_values(settings: Settings) -> dict[str, Any]:
    fields = Settings.model_fields.items()
    return {key: getattr(settings, key) for key, f in fields if change_of(f) is Change.START_UP}


def awaiting_restart(running: Settings, wanted: Settings) -> Iterator[NotInForce]:
    for key, value in start_up_values(running).items():
        if getattr(wanted, key) != value:
            next_step = "Restart the daemon. Running jobs carry on."
            yield NotInForce(f"restart:{key}", f"{key} changes at the next restart.", next_step)
