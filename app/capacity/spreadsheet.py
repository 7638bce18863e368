"""Users' text in a CSV file, written so that a spreadsheet leaves it as text."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A formula; or a number, date or truth value, as which the job `3.10` would become 3.1.
_CONVERTED = re.compile(r"\s*([=+\-@'].*|[.,]?\d[\d\s.,:/%e+-]*|true|false)", re.IGNORECASE)


def as_text(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take a cell as text, whatever follows."""
    text = _CONTROL.sub(" ", text)
    return f"'{text}" if _CONVERTED.fullmatch(text) else text


def as_written(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _CONVERTED.fullmatch(cell[1:]) else cell
