"""Asks GitHub why it fails an account's jobs before they start, as it does for unpaid bills."""

from contextlib import suppress
from functools import partial

from app.github.budget import Priority
from app.github.errors import MissingPermission, NotFound
from poller.context import PollerContext
from poller.reads import Read


class Annotations:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._feeds = context.demand.feeds

    def plan(self, installation_id: int) -> None:
        key, work = ("annotation", installation_id), partial(self._read, installation_id)
        subject = "why jobs fail before they start"
        self._context.reads.plan(Read(key, installation_id, Priority.RECHECK, work, 300, subject))

    async def _read(self, installation_id: int) -> None:
        unstarted = self._feeds.health.unstarted.get(installation_id)
        if unstarted is None or unstarted.annotation:
            return
        if reader := self._context.reader(unstarted.latest.repo_id, Priority.RECHECK):
            with suppress(MissingPermission, NotFound):
                annotation = await reader.failure_annotation(unstarted.latest.id)
                self._feeds.explain_unstarted(installation_id, annotation)
