"""Judges the webhook feed's health, and polls the repos whose deliveries GitHub lists as failed."""

from collections.abc import Collection

from app.github.budget import Priority
from app.github.payloads import Delivery
from app.model.health import WebhookState
from poller.context import PollerContext
from poller.reads import Read

_INTERVAL = 60.0
_PAGES = 10
_SLOW = 10.0  # A webhook may trail the poller by this many seconds without counting as lost.
_LATELY = 900.0
# The feed is quiet once the poller alone has found this many jobs since the last delivery.
_QUIET_AFTER = 3


def webhook_state(
    last_delivery: float | None, found: Collection[float], now: float
) -> WebhookState:
    """Return the webhook feed's state.

    `found` holds the times at which the poller found jobs that no webhook has announced.
    """
    missed = [at for at in found if now - at > _SLOW]
    if sum(at > (last_delivery or 0) for at in missed) >= _QUIET_AFTER:
        return WebhookState.QUIET
    if any(now - at < _LATELY for at in missed):
        return WebhookState.LOSSY
    recent = last_delivery is not None and now - last_delivery < _LATELY
    return WebhookState.HEALTHY if recent else WebhookState.UNPROVEN


def never_delivered(log: list[Delivery]) -> list[Delivery]:
    """Return one failed attempt for each event that no attempt delivered."""
    delivered = {attempt.guid for attempt in log if not attempt.failed}
    return list(
        {attempt.guid: attempt for attempt in log if attempt.guid not in delivered}.values()
    )


class DeliveryLog:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._demand = context.demand
        self._newest: int | None = None

    def plan(self, delay: float = 0.0) -> None:
        read = Read("the delivery log", None, Priority.RECHECK, self._read, _INTERVAL)
        self._context.reads.plan(read, delay)

    async def _read(self) -> None:
        if self._context.live.credentials.webhook_secret is None:
            return
        log = await self._context.github.deliveries(_PAGES, until=self._newest)
        for delivery in never_delivered(log):
            self._demand.feeds.health.failed_deliveries += 1
            self._make_up_for(delivery)
        self._newest = log[0].id if log else self._newest
        self.plan(_INTERVAL)

    def _make_up_for(self, delivery: Delivery) -> None:
        known = delivery.repository_id in self._demand.repos.directory.repos
        if delivery.repository_id and known and delivery.event.startswith("workflow_"):
            self._demand.requests.poll(delivery.repository_id)
        else:
            self._demand.requests.directory(delivery.installation_id or None)
