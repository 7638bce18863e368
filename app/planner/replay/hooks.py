"""The job hooks of a replay's machines, which hold jobs by the rules of the real hooks."""

from typing import NamedTuple

from app.model.runner import Runner
from app.model.size import Profile
from app.planner.hook_queue import (
    AdmissionLimits,
    MachineSize,
    Waiter,
    hook_capacity,
    serve,
    size_on,
    without_a_slot,
)
from app.planner.ledger import Ledger, Request
from app.planner.limits.gate import headroom
from app.planner.snapshot import Snapshot
from app.settings import Settings


class _Held(NamedTuple):
    request: Request
    priority: int
    since: float


class ReplayedHooks:
    def __init__(self, machine: str, snapshot: Snapshot, settings: Settings) -> None:
        names = (name for name, host in settings.hosts.items() if host.machine == machine)
        cores = max(snapshot.host(name).report.reading.cores or 0 for name in names)
        size = MachineSize.of(headroom(snapshot, settings), settings, machine)
        self.limits = AdmissionLimits.of(settings, machine, cores or None)
        self._settings = settings
        self._capacity = hook_capacity(self.limits, size)
        self._held: dict[str, _Held] = {}  # The keys are those of runners, in order of arrival.
        self._running: dict[str, Request] = {}

    def hold(self, runner: Runner, profile: Profile, priority: int, now: float) -> None:
        self._held[runner.key] = _Held(self._request(runner, profile), priority, now)

    def count(self, runner: Runner, profile: Profile) -> None:
        """Charge for a job that is never held, since it is running or its host has no hooks."""
        self._running[runner.key] = self._request(runner, profile)

    def forget(self, runner: Runner) -> None:
        self._running.pop(runner.key, None)

    def release(self, now: float) -> list[str]:
        """Return the keys of the runners whose jobs start now. No job waits past `max_wait`."""
        if not self._held:
            return []
        held = self._held.items()
        overdue = self._start([k for k, job in held if now >= job.since + self.limits.max_wait])
        line = [Waiter(key, job.request, job.priority, now - job.since) for key, job in held]
        verdicts = serve(line, Ledger().plus(*self._running.values()), self.limits)
        return overdue + self._start([verdict.key for verdict in verdicts if verdict.may_start])

    def _start(self, keys: list[str]) -> list[str]:
        for key in keys:
            self._running[key] = self._held.pop(key).request
        return keys

    def _request(self, runner: Runner, profile: Profile) -> Request:
        request = self._capacity.request(size_on(self._capacity, runner, profile, self._settings))
        takes_a_slot = self._settings.hosts[runner.host].runs_job_hooks
        return request if takes_a_slot else without_a_slot(request)


def hooks_by_machine(snapshot: Snapshot, settings: Settings) -> dict[str | None, ReplayedHooks]:
    if settings.admission.mode != "enforce":
        return {}
    machines = {host.machine for host in settings.hosts.values() if host.runs_job_hooks}
    return {name: ReplayedHooks(name, snapshot, settings) for name in machines if name is not None}
