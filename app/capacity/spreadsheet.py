"""Escapes text for a CSV file, so that a spreadsheet neither converts nor evaluates it."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# This matches what a spreadsheet takes for a formula, a number, a date or a truth value. A job
# named `3.10` would otherwise become 3.1.
_CONVERTED = re.compile(r"\s*([=+\-@'].*|[.,]?\d[\d\s.,:/%e+-]*|true|false)", re.IGNORECASE)


def as_text(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take a cell as text, whatever follows."""
    text = _CONTROL.sub(" ", text)
    return f"'{text}" if _CONVERTED.fullmatch(text) else text


def as_written(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _CONVERTED.fullmatch(cell[1:]) else cell
