"""A host's condition, in one word."""

from typing import Literal

from app.model.host import HostState
from app.planner.result import HostLoad
from app.status.wording import describe

Condition = Literal["ready", "full", "blocked", "preparing", "drained", "down"]


def condition(state: HostState, load: HostLoad) -> tuple[Condition, str | None]:
    """With why it is down, or what it prepares."""
    if state.drained:
        return "drained", None
    if load.down:
        return "down" if state.problem or state.heartbeat_at else "preparing", describe(load.down)
    if state.report.preparing:
        return "preparing", state.report.preparing
    if load.shortages:
        return "full" if load.jobs or load.runners else "blocked", None
    return "ready", None
