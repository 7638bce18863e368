"""Turns each `Reason` into a sentence, and into the next step for a person.

The tables are `str.format` templates, with these formats added: `#noun` counts, `duration`, `size`
and `cpus` add units, `list` and `code` join words, and `clause` drops a full stop. A tuple of
reasons is joined by its format.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from string import Formatter
from typing import Any

from app.model.reason import Reason
from app.model.units import counted, duration_text, size_text
from app.planner.limits.codes import EVERY_HOST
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
_LIMITS = {**hosts.LIMITS, **holds.LIMITS}

_FORMATS: Mapping[str, Callable[[Any], str]] = {
    "duration": duration_text,
    "size": size_text,
    "cpus": lambda cpus: f"{cpus:.3g} {'CPU' if cpus == 1 else 'CPUs'}",
    "list": ", ".join,
    "code": lambda words: ", ".join(f"`{word}`" for word in words),
    "weekday": lambda at: f"{datetime.fromtimestamp(at, UTC):%a %H:%M} UTC",
}


@lru_cache(maxsize=1024)
def describe(reason: Reason) -> str:
    return _Sentences().vformat(SENTENCES[reason.code], (), reason.values)


def next_step(reason: Reason) -> str:
    """Return what a person should do about a reason. A reason with `parts` uses their steps."""
    own = _Sentences().vformat(NEXT_STEPS.get(reason.code, ""), (), reason.values)
    if not (parts := reason.values.get("parts")):
        return own or NOTHING_TO_DO
    return f"{_step_for_all(reason) or next_step(parts[0])} {own}".rstrip()


def _step_for_all(reason: Reason) -> str | None:
    """Return one step for several limits that bind together, or None if only one limit binds."""
    limits = list(_binding_together(reason))
    if len(limits) < 2:
        return None
    if urgent := [limit for limit in limits if limit.code in hosts.FIRST_STEPS]:
        return next_step(urgent[0])
    names = (_LIMITS[limit.code].format_map(limit.values) for limit in limits)
    return hosts.SEVERAL_LIMITS.format(limits=" and ".join(dict.fromkeys(names)))


def _binding_together(reason: Reason) -> Iterator[Reason]:
    """Yield the limits that bind together. A job needs one host, so only the first host counts."""
    parts = reason.values.get("parts", ())
    for part in parts[:1] if reason.code == EVERY_HOST else parts:
        yield from _binding_together(part)
    if not parts:
        yield reason


def explain(reason: Reason) -> str:
    """Return a reason's sentence, followed by its next step if it has one."""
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
