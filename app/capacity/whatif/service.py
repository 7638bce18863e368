"""What-if from end to end: read the jobs, replay them, and keep track of a replay for the page."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from app.backends.machine import this_platform
from app.capacity.child import ChildFailed, Progress, in_child
from app.capacity.whatif.replay import replay
from app.capacity.whatif.scenario import ReplayFleet
from app.capacity.whatif.tally import ReplayOutcome
from app.capacity.whatif.trace import MAX_BYTES, TraceError, read_trace
from app.capacity.work import Work
from app.clock import Signal
from app.model.host import HostState, Platform
from app.model.labels import github_hosted
from app.model.reason import Reason
from app.model.units import size_text
from app.settings import Host, KubernetesHost, ProcessHost, Settings
from app.store import history
from app.store.database import reading

_LONGEST_LINE = 1_000_000  # so that a file with no line breaks is not read whole
CAVEAT = (
    "Job durations are held fixed: more jobs at once are not slower here, and a warm cache "
    "is not faster."
)


class NothingToReplay(Exception):
    pass


def platforms(settings: Settings, heard: Mapping[str, HostState]) -> dict[str, Platform]:
    """What each host has said that it is, or else what it most likely is."""
    known = {name: state.report.platform for name, state in heard.items() if state.heartbeat_at}
    return {name: known.get(name) or _likely(host) for name, host in settings.hosts.items()}


def _likely(host: Host) -> Platform:
    if isinstance(host, KubernetesHost):
        return Platform(arch=host.arch)
    return this_platform() if isinstance(host, ProcessHost) else Platform(arch=this_platform().arch)


@dataclass(frozen=True)
class Trace:
    path: Path
    name: str

    def read(self) -> list[Work]:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise TraceError(f"a trace is {size_text(MAX_BYTES)} at most")
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
                return read_trace(iter(partial(lines.readline, _LONGEST_LINE), ""))
        except (OSError, TraceError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise NothingToReplay(f"{self.name}: {why}") from None


@dataclass(frozen=True)
class Stored:
    path: Path
    since: float


@dataclass(frozen=True)
class WhatIf:
    source: Trace | Stored
    current: Settings
    proposed: Settings
    changes: Mapping[str, Any]
    startup: float
    explain: Callable[[Reason], str]
    hosts: Mapping[str, HostState] = field(default_factory=dict)

    def __call__(self, progress: Progress) -> dict[str, Any]:
        """The figures for the proposed settings, with those for the current ones beside them."""
        work, fleet = self._gather()
        cases = [self.current, self.proposed] if self.changes else [self.current]
        outcomes: list[ReplayOutcome] = []

        def report(jobs: int) -> None:
            progress((len(outcomes) + jobs / len(work)) / len(cases))

        for settings in cases:
            fleet = replace(fleet, platforms=platforms(settings, self.hosts))
            outcomes.append(replay(work, settings, fleet, report).outcome(self.explain))
        return {
            **{figure.name: getattr(outcomes[-1], figure.name) for figure in fields(ReplayOutcome)},
            "current": outcomes[0] if self.changes else None,
            "changes": self.changes,
            "source": self.source.name if isinstance(self.source, Trace) else "stored history",
            "first_queued_at": work[0].queued_at,
            "last_queued_at": work[-1].queued_at,
            "startup_s": self.startup,
            "note": " ".join([CAVEAT, *_out_of_reach(self.proposed)]),
        }

    def _gather(self) -> tuple[list[Work], ReplayFleet]:
        if isinstance(self.source, Trace):
            return self.source.read(), ReplayFleet({}, self.startup)
        cases = (self.current, self.proposed)
        ours = {n.casefold() for s in cases for pool in s.pools.values() for n in pool.labels}
        with reading(self.source.path) as connection:
            names = history.repo_names(connection)
            work = [
                Work(names[job.repo_id], job.labels, job.queued_at, job.duration)
                for job in history.past_jobs(connection, self.source.since)
                if not github_hosted(job.labels) or job.labels[0].casefold() in ours
            ]
            kept = history.lasting_runners(connection)
        if not work:
            raise NothingToReplay("No self-hosted job finished in that time. Give a trace instead.")
        return work, ReplayFleet({}, self.startup, kept)


def _out_of_reach(settings: Settings) -> Iterator[str]:
    """Without this, raising a ceiling past `max_runners` would seem to be of no use."""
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
    """The daemon's one replay. A new one takes the place of the last, finished or not."""

    def __init__(self, changed: Signal) -> None:
        self.latest = Replay()
        self._changed = changed
        self._task: asyncio.Task[None] | None = None

    def start(self, whatif: WhatIf, asked: Mapping[str, Any]) -> None:
        """A trace is taken to be an upload, and is deleted afterwards."""
        if self._task:
            self._task.cancel()
        self.latest = Replay("running", asked)
        self._changed.send()
        self._task = asyncio.create_task(self._run(whatif), name="what-if")
        if isinstance(trace := whatif.source, Trace):
            self._task.add_done_callback(lambda _: trace.path.unlink(missing_ok=True))

    async def stop(self) -> None:
        if self._task and self._task.cancel():
            self._update(state="none", progress=0)
            await asyncio.wait([self._task])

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
