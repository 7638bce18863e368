"""Lists finished jobs with the reason for each failure, for the page, the API and the command."""

import re
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any

from app.capacity.series import DAY
from app.settings.quantities import parse_duration
from app.status.outcomes import ending_step, misfortune
from app.store.history_search import HistoryFilter, search


def finished_jobs(path: Path, wanted: HistoryFilter, count: int) -> dict[str, Any]:
    """Return `count` jobs at most, and the value of `before` that leads to the older ones."""
    rows = search(path, wanted, count + 1)
    for row in rows:
        usage, death, steps = row.pop("usage"), row.pop("death"), row.pop("steps")
        befell = misfortune(row["conclusion"], death, usage)
        row["ended_by"] = befell.detail if befell and befell.ended_the_job else None
        row["ended_in"] = None if row["conclusion"] == "success" else ending_step(steps)
    return {"jobs": rows[:count], "next_before": rows[count - 1]["id"] if rows[count:] else None}


def parse_time(text: str, now: float, *, end_of_day: bool = False) -> float:
    """Read a time ago, a date, or a date and time, which is in UTC unless it names an offset."""
    text = text.strip()
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            day = datetime.combine(date.fromisoformat(text), time(), UTC)
            return day.timestamp() + DAY * end_of_day
        if re.match(r"\d{4}-", text):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return now - parse_duration(text.removesuffix("ago"))
    except (ValueError, OverflowError):
        examples = '"12h", "2027-01-31" or "2027-01-31T18:00"'
        raise ValueError(f"{text[:40]!r} is not a time; write it like {examples}") from None
