"""Describes a finished job as a mark in a chart."""

from app.model.job import FAILURES
from app.model.units import duration_text
from app.store.history import PastJob
from app.web.charts.axes import moment_text
from app.web.charts.plots import Tone

KEYS = (("Succeeded", "accent"), ("Failed", "bad"), ("Cancelled", "muted"))
_VERBS = {
    "success": "Succeeded",
    "failure": "Failed",
    "timed_out": "Timed out",
    "cancelled": "Cancelled",
}


def tone_of(job: PastJob) -> Tone:
    if job.conclusion in FAILURES:
        return "bad"
    return "accent" if job.conclusion == "success" else "muted"


def story_of(job: PastJob) -> str:
    """Return a line that says when the job started, and how it ended."""
    verb = _VERBS.get(job.conclusion or "", "Ended")
    return f"{moment_text(job.began_at)}. {verb} after {duration_text(job.duration)}."
