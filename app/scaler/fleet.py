"""The runners that we answer for, and the record of decisions about them.

Memory is current and the database follows it. Whoever must not act before a change is on disk
awaits `flush`; everything else goes on, even while the disk is full.
"""

import asyncio
import logging
import re
import secrets
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from app.model.decision import Decision
from app.model.directory import Target
from app.model.runner import Kind, Runner
from app.store.supply import SupplyStore

log = logging.getLogger(__name__)

MAX_UNSAVED_DECISIONS = 10_000

GrownAt = Mapping[tuple[str, Target], float]  # by paced pool


class Fleet:
    def __init__(
        self, store: SupplyStore, install_id: str, runners: Iterable[Runner], grown_at: GrownAt
    ) -> None:
        self._store = store
        self._prefix = f"sh-{install_id}-"
        # A copy of another installation's database gives no say over its runners.
        self.runners = {
            runner.key: runner
            for runner in runners
            if runner.kind is Kind.ADOPTED or runner.name.startswith(self._prefix)
        }
        self.grown_at = grown_at  # replaced, never changed, since a plan may be reading it
        self._unsaved: set[str] = set()
        self._decisions: deque[Decision] = deque(maxlen=MAX_UNSAVED_DECISIONS)
        self._growth: dict[tuple[str, Target], float] = {}
        self._flushing = asyncio.Lock()

    def new_name(self, pool: str) -> str:
        """Never reused, and valid for a container or a Pod too."""
        return f"{self._prefix}{re.sub('[^a-z0-9]', '-', pool.lower())}-{secrets.token_hex(4)}"

    def is_stray(self, name: str) -> bool:
        """Made by this installation, yet not among its runners."""
        return name.startswith(self._prefix) and name not in self.runners

    def put(self, runner: Runner) -> None:
        if self.runners.get(runner.key) != runner:
            self.runners[runner.key] = runner
            self._unsaved.add(runner.key)

    def update(self, key: str, **changes: Any) -> Runner:
        self.put(replace(self.runners[key], **changes))
        return self.runners[key]

    def drop(self, key: str) -> None:
        self.runners.pop(key, None)
        self._unsaved.add(key)

    def shift(self, seconds: float) -> None:
        self.note_growth({key: at + seconds for key, at in self.grown_at.items() if at})
        for runner in list(self.runners.values()):
            last_job_at = runner.last_job_at and runner.last_job_at + seconds
            created_at, state_since = runner.created_at + seconds, runner.state_since + seconds
            self.update(
                runner.key, created_at=created_at, state_since=state_since, last_job_at=last_job_at
            )

    def note(self, decision: Decision) -> None:
        self._decisions.append(decision)
        level = logging.WARNING if decision.verb == "fail" else logging.INFO
        log.log(level, "%s", _log_line(decision))

    def note_growth(self, grown_at: GrownAt) -> None:
        self.grown_at = {**self.grown_at, **grown_at}
        self._growth.update(grown_at)

    def cancel_cooldown(self, runner: Runner) -> None:
        """The one that this runner's launch began, if it began one."""
        key = (runner.pool or "", runner.target)
        if self.grown_at.get(key) == runner.created_at:
            self.note_growth({key: 0.0})

    @property
    def saved(self) -> bool:
        return not (self._unsaved or self._decisions or self._growth)

    async def flush(self) -> None:
        """Launches that begin together share one transaction."""
        async with self._flushing:
            if self.saved:
                return
            runners = {key: self.runners.get(key) for key in self._unsaved}
            decisions, growth = list(self._decisions), self._growth
            self._unsaved, self._growth = set(), {}
            self._decisions.clear()
            try:
                await self._store.save(runners, decisions, growth)
            except BaseException:
                self._unsaved.update(runners)
                self._decisions.extendleft(reversed(decisions))
                self._growth = growth | self._growth
                raise


def _log_line(decision: Decision) -> str:
    places = (("pool", decision.pool), ("host", decision.host), ("for", decision.target))
    words = ["would"] if decision.dry_run else []
    words += [decision.verb, *(f"{word} {name}" for word, name in places if name)]
    return f"{' '.join(words)}{', by hand' if decision.by_hand else ''}: {decision.reason}"
