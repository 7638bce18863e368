"""A host's condition, in one word."""

from collections.abc import Iterable
from typing import Literal

from app.model.host import HostState
from app.planner.result import Cause, HostSummary, Wait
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


def hosts_waited_for(waits: Iterable[Wait]) -> set[str]:
    """Return the hosts on which a queued job finds no room."""
    # The jobs of one group share one reason, and comparing reasons by value would be slow.
    reasons = {id(wait.reason): wait.reason for wait in waits if wait.cause is Cause.HOST_LIMIT}
    limits = (limit for reason in reasons.values() for limit in reason.leaves())
    return {limit.values["host"] for limit in limits if "host" in limit.values}
