"""A host's condition, in one word."""

from typing import Literal

from app.model.host import HostState
from app.planner.result import HostSummary
from app.status.wording import describe

Condition = Literal["ready", "full", "blocked", "preparing", "drained", "down"]


def condition(
    state: HostState, load: HostSummary, holds_jobs: bool = False
) -> tuple[Condition, str | None]:
    """Return the condition, with the reason why the host is down or what it is preparing."""
    if state.drained:
        return "drained", None
    if load.down:
        return "down" if state.problem or state.heartbeat_at else "preparing", describe(load.down)
    if state.report.preparing:
        return "preparing", state.report.preparing
    if load.shortages:
        return "full" if load.machine_is_in_use or load.runners else "blocked", None
    return "full" if holds_jobs else "ready", None
