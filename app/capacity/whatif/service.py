"""Runs a what-if: reads the jobs, replays them, and tracks the replay's progress for the page."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from app.capacity.child import ChildFailed, Progress, in_child
from app.capacity.whatif.agreement import disagreement
from app.capacity.whatif.outcome import ReplayOutcome
from app.capacity.whatif.proposal import proposed
from app.capacity.whatif.sources import NothingToReplay, StoredHistory, Trace
from app.capacity.whatif.trials import Trials, gain, in_words
from app.clock import Signal
from app.model.host import HostState
from app.model.reason import Reason
from app.settings import Settings
from app.settings.layers import Layers

# Finding the binding limit takes several replays, so only this many recent jobs are used.
JOBS_SEARCHED = 3000
CAVEAT = (
    "Job durations are held fixed: more jobs at once are not slower here, and a warm cache "
    "is not faster."
)


@dataclass(frozen=True)
class WhatIf:
    source: Trace | StoredHistory
    layers: Layers
    changes: Mapping[str, Any]
    startup: float
    explain: Callable[[Reason], str]
    hosts: Mapping[str, HostState] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Report a mistake in the changes before the replay starts.
        proposed(self.layers, self.changes).resolve()

    def __call__(self, progress: Progress) -> dict[str, Any]:
        """Replay the jobs under the current and the proposed settings, and return both results."""
        current = self.trials()
        jobs, cases = current.jobs, 2 if self.changes else 1
        current = replace(current, progress=lambda done: progress(done / len(jobs) / cases))
        before, changed = current.baseline, current
        if self.changes:
            changed = replace(
                current,
                layers=proposed(self.layers, self.changes),
                progress=lambda done: progress((1 + done / len(jobs)) / cases),
            )
        after = changed.baseline
        return {
            **{figure.name: getattr(after, figure.name) for figure in fields(ReplayOutcome)},
            "current": before if self.changes else None,
            "changes": self.changes,
            "verdict": _verdict(before, changed) if self.changes else None,
            "source": self.source.name,
            "first_queued_at": jobs[0].queued_at,
            "last_queued_at": jobs[-1].queued_at,
            "startup_s": self.startup,
            "disagreement": disagreement(before),
            "note": " ".join([CAVEAT, *_out_of_reach(changed.settings)]),
        }

    def trials(self) -> Trials:
        """Read the jobs, and prepare to replay them under the current settings."""
        if isinstance(self.source, Trace):
            return Trials(self.source.read(), self.layers, self.hosts, self.startup, self.explain)
        cases = (self.layers.resolve(), proposed(self.layers, self.changes).resolve())
        ours = {n.casefold() for s in cases for pool in s.pools.values() for n in pool.labels}
        jobs, kept = self.source.read(ours)
        if not jobs:
            raise NothingToReplay("No self-hosted job finished in that time. Give a trace instead.")
        return Trials(jobs, self.layers, self.hosts, self.startup, self.explain, kept)


def _verdict(before: ReplayOutcome, changed: Trials) -> str:
    if better := gain(before, changed.baseline):
        return f"With this change, {better}."
    if worse := gain(changed.baseline, before):
        return f"This change makes things worse: without it, {worse}."
    return f"This change makes little or no difference. {_what_binds(changed)}"


def _what_binds(trials: Trials) -> str:
    if not trials.leaves_room_to_gain:
        return "Jobs hardly wait for more than their runners' start-up."
    scope = ""
    if len(trials.jobs) > JOBS_SEARCHED:
        trials = replace(trials, jobs=trials.jobs[-JOBS_SEARCHED:], progress=lambda _: None)
        scope = f" in the last {JOBS_SEARCHED:,} jobs"
    sizes = (change for found in trials.oversized() for change in found.changes)
    for changes, outcome in trials.binding([*trials.limits_reached(), *sizes]):
        keys = " with ".join(f"`{change.key}`" for change in changes)
        return (
            f"What binds is {keys}. {in_words(changes)}: {gain(trials.baseline, outcome)}{scope}."
        )
    if trials.baseline.unserved:
        return "Some jobs are unserved, for the reasons given below."
    return "No limit in the settings binds: jobs wait for the CPUs and memory of their hosts."


def _out_of_reach(settings: Settings) -> Iterator[str]:
    """Yield a note for each ceiling above `max_runners`, since raising it has no effect."""
    for name, host in settings.hosts.items():
        if host.max_runners < (ceiling := settings.ceiling_of(name)):
            yield f"hosts.{name}.max_runners is {host.max_runners}, below its ceiling of {ceiling}."


@dataclass(frozen=True)
class Replay:
    state: Literal["none", "running", "done", "failed"] = "none"
    asked: Mapping[str, Any] = field(default_factory=dict)
    progress: float = 0
    result: dict[str, Any] | None = None
    error: str | None = None


class Replays:
    """Runs one replay at a time for the daemon. Starting a replay cancels the previous one."""

    def __init__(self, changed: Signal) -> None:
        self.latest = Replay()
        # The form keeps its last values, so that the user can vary one of them.
        self.form: dict[str, str] = {}
        # The trace is kept for further replays, until another upload replaces it.
        self.upload: Trace | None = None
        self._changed = changed
        self._task: asyncio.Task[None] | None = None

    def start(self, whatif: WhatIf, asked: Mapping[str, Any], form: Mapping[str, str] = {}) -> None:
        self.form = dict(form) or self.form
        if self._task:
            self._task.cancel()
        if isinstance(whatif.source, Trace) and whatif.source != self.upload:
            self._keep(whatif.source)
        self.latest = Replay("running", asked)
        self._changed.send()
        self._task = asyncio.create_task(self._run(whatif), name="what-if")

    async def stop(self) -> None:
        if self._task and self._task.cancel():
            self._update(state="none", progress=0)
            await asyncio.wait([self._task])

    async def close(self) -> None:
        await self.stop()
        self._keep(None)

    def _keep(self, upload: Trace | None) -> None:
        if self.upload:
            self.upload.path.unlink(missing_ok=True)
        self.upload = upload

    async def _run(self, whatif: WhatIf) -> None:
        try:
            result = await in_child(whatif, lambda share: self._update(progress=round(share, 2)))
            self._update(state="done", progress=1, result=result)
        except ChildFailed as error:
            self._update(state="failed", error=str(error))

    def _update(self, **changes: Any) -> None:
        before, self.latest = self.latest, replace(self.latest, **changes)
        if self.latest != before:
            self._changed.send()
