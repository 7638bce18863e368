"""Checks a replay under the present settings against the waits that its jobs really had."""

from app.capacity.whatif.outcome import ReplayOutcome
from app.model.units import duration_text

# Two waits agree unless one is this many times the other, with some seconds on top.
FACTOR = 2
# A replay that invents waits also invents the gain from ending them, so it is given little slack.
SLACK_IF_LONGER = 30
# Real runners may start more slowly than a replay assumes.
SLACK_IF_SHORTER = 120


def disagreement(outcome: ReplayOutcome) -> str | None:
    """Say how the replay differs from what happened, or return None if it agrees or cannot tell."""
    if (real := outcome.recorded) is None:
        return None
    figures = (
        ("p90 wait", outcome.wait_p90_s or 0, real.wait_p90_s or 0),
        ("mean wait", outcome.wait_mean_s or 0, real.wait_mean_s or 0),
    )
    for name, replayed, waited in figures:
        if replayed > FACTOR * waited + SLACK_IF_LONGER:
            cause = "The jobs may have had other runners, or other settings."
            return f"{_compared(name, replayed, waited)} {cause}"
    # One job that waited a day for an approval can raise the real mean, so only p90 is compared.
    name, replayed, waited = figures[0]
    if waited > FACTOR * replayed + SLACK_IF_SHORTER:
        cause = (
            "The settings may have changed since, or the jobs waited for something that a replay "
            "leaves out, such as a host that was down or overloaded."
        )
        return f"{_compared(name, replayed, waited)} {cause}"
    return None


def _compared(name: str, replayed: float, waited: float) -> str:
    return (
        f"Under the present settings a replay gives a {name} of {duration_text(round(replayed))}, "
        f"but it really was {duration_text(round(waited))}."
    )
