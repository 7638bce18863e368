"""Takes in a problem that a host reports. The agent on another machine is not fully trusted."""

import re
from dataclasses import replace

from app.model.problem import TWIN, Problem

MAX_TOPIC = 60


def reported_by(host: str, problem: Problem) -> Problem:
    """Keep the problem's words, but let the host choose no other subject, link or button."""
    if problem.key == TWIN.key:
        return replace(TWIN, detail=problem.detail)
    topic = re.sub(r"[^A-Za-z0-9_:.-]", "-", problem.topic[:MAX_TOPIC])
    words = problem.headline, problem.next_step
    return Problem(problem.level, f"host {host}", topic, *words, detail=problem.detail)
