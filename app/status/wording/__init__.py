"""Turns each `Reason` into a sentence, and into the next step for a person.

The tables are `str.format` templates, with these formats added: `#noun` counts, `duration`, `size`,
`list` and `code` join words, `clause` drops a full stop, and reasons are joined by the format.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from string import Formatter
from typing import Any

from app.model.reason import Reason
from app.model.units import counted, duration_text, size_text
from app.status.wording import decisions, holds, hosts, runners, waits

NOTHING_TO_DO = "Nothing to do."

SENTENCES = {
    **waits.SENTENCES,
    **hosts.SENTENCES,
    **holds.SENTENCES,
    **decisions.SENTENCES,
    **runners.SENTENCES,
}
NEXT_STEPS = {**waits.NEXT_STEPS, **hosts.NEXT_STEPS, **holds.NEXT_STEPS}

_FORMATS: Mapping[str, Callable[[Any], str]] = {
    "duration": duration_text,
    "size": size_text,
    "list": ", ".join,
    "code": lambda words: ", ".join(f"`{word}`" for word in words),
    "weekday": lambda at: f"{datetime.fromtimestamp(at, UTC):%a %H:%M} UTC",
}


@lru_cache(maxsize=1024)
def describe(reason: Reason) -> str:
    return _Sentences().vformat(SENTENCES[reason.code], (), reason.values)


def next_step(reason: Reason) -> str:
    """A reason that is made of `parts` takes its step from the first of them."""
    if reason.code not in NEXT_STEPS and "parts" in reason.values:
        return next_step(reason.values["parts"][0])
    return _Sentences().vformat(NEXT_STEPS.get(reason.code, NOTHING_TO_DO), (), reason.values)


def explain(reason: Reason) -> str:
    """The sentence, and the next step if there is one."""
    return f"{describe(reason)} {next_step(reason)}".removesuffix(f" {NOTHING_TO_DO}")


class _Sentences(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec in _FORMATS:
            return _FORMATS[format_spec](value)
        if format_spec.startswith("#"):
            return counted(value, format_spec[1:])
        if format_spec == "clause":
            return self.format_field(value, "").rstrip(".")
        if isinstance(value, Reason):
            return describe(value)
        if isinstance(value, tuple):
            return format_spec.join(map(describe, value))
        return format(value, format_spec)
