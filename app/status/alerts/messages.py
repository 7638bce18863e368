"""Words the alerts. Strangers can name jobs, so no text may act as a mention or as markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from app.logs import inert
from app.model.problem import Problem
from app.model.units import counted
from app.status.alerts.policy import Episode

MAX_LISTED = 10
MAX_SUMMARY = 600

# Chat services act on these characters even in plain text. A zero-width space after each prevents
# that.
_MENTION = re.compile(r"[@<]")
_LINK = re.compile(r"\](?=\()|:(?=//)|\|(?=\|)")
# Discord always reads Markdown, so Markdown's marks are replaced with similar characters.
_LOOKALIKES = str.maketrans("*~`", "\N{ASTERISK OPERATOR}\N{TILDE OPERATOR}'")
_EMPHASIS = re.compile(r"(?<![^\W_])_")  # An underscore inside a word is not markup.


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    body: str
    kind: Literal["failure", "warning", "success", "info"]


def trial(base_url: str) -> Message:
    return Message("Stablehand: this is a test", f"Alerts reach you here.\n{base_url}/", "info")


def begun(problems: Sequence[Problem], base_url: str) -> Message:
    paragraphs = [
        f"{as_text(each.summary[:MAX_SUMMARY])}\nSince: {_time(each.since or 0)}\n"
        f"Next step: {_disarmed(_MENTION, inert(each.next_step))}\n{base_url}{each.path}"
        for each in problems
    ]
    title = _title("Stablehand", problems[0].headline, problems)
    has_error = any(each.level == "error" for each in problems)
    return Message(title, _body(paragraphs), "failure" if has_error else "warning")


def cleared(episodes: Sequence[Episode], base_url: str) -> Message:
    lines = [
        f"{'No longer seen' if each.may_lapse else 'Cleared'}: {as_text(each.headline)} "
        f"It began at {_time(each.since)}."
        for each in episodes
    ]
    unproved = any(each.may_lapse for each in episodes)
    opening = "Stablehand, no longer seen" if unproved else "Stablehand, cleared"
    title = _title(opening, episodes[0].headline, episodes)
    return Message(title, f"{_body(lines)}\n{base_url}/", "info" if unproved else "success")


def as_text(text: str) -> str:
    plain = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", inert(text).translate(_LOOKALIKES))
    return _disarmed(_LINK, _disarmed(_MENTION, plain))


def _disarmed(marks: re.Pattern[str], text: str) -> str:
    return marks.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _title(opening: str, headline: str, items: Sequence[object]) -> str:
    more = f" (and {len(items) - 1} more)" if items[1:] else ""
    return f"{opening}: {as_text(headline[:150]).rstrip('.')}{more}"


def _body(paragraphs: Sequence[str]) -> str:
    left_out = len(paragraphs) - MAX_LISTED
    rest = [f"And {counted(left_out, 'other')}."] if left_out > 0 else []
    return "\n\n".join([*paragraphs[:MAX_LISTED], *rest])


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%a %H:%M} UTC"
