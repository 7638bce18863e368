"""Checks the daemon's own paths, and that each host answers and keeps its jobs from secrets."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from app.backends.checks import INSTALL_ID, unwritable
from app.backends.process import home_path_problems, sharing_problems
from app.model.host import HostState
from app.model.problem import (
    CheckResult,
    Passed,
    Problem,
    as_sentence,
    error,
    faults,
    has_error,
    note,
    warning,
)
from app.planner.limits.disks import disk_shortages
from app.scaler.hosts.backend import BackendError, HostConfig
from app.scaler.hosts.hosts import Hosts
from app.settings import Host, Settings
from app.statedir import known_install_id
from app.status.doctor.machine import MachineChecks
from app.status.doctor.ssh import ChecksOverSsh
from app.status.reported import reported_by
from app.status.wording import describe, next_step


async def examine(
    settings: Settings, states: Mapping[str, HostState], watched: Hosts | None = None
) -> list[CheckResult]:
    """Check the daemon's paths and every host.

    A daemon passes its hosts as `watched`. Their state, disks and adopted runners are then left
    out, because the daemon reports those problems itself.
    """
    asked = (_host(settings, n, states.get(n) or HostState(), watched) for n in settings.hosts)
    of_hosts = chain.from_iterable(await asyncio.gather(*asked))
    return [*_own_paths(settings), *sharing_problems(settings), *of_hosts]


async def ask(settings: Settings) -> dict[str, HostState]:
    configs = (HostConfig.of(name, settings, INSTALL_ID) for name in settings.hosts)
    states = await asyncio.gather(*(_checks(each.host).state(each) for each in configs))
    return dict(zip(settings.hosts, states, strict=True))


def with_guests(settings: Settings) -> list[str]:
    """Return the hosts on which a pool's jobs get virtual machines."""
    used = {name for pool in settings.pools.values() for name in settings.hosts_of(pool)}
    return [name for name, host in settings.hosts.items() if name in used and host.backend == "vm"]


async def boot_guests(
    settings: Settings, states: Mapping[str, HostState], watched: Hosts | None = None
) -> list[CheckResult]:
    """Prove that guests work on each host. This is slow, so it runs only when a person asks."""

    async def boot(name: str) -> list[CheckResult]:
        state = states.get(name) or HostState()
        if state.problem or state.report.blocked:  # `examine` reports these.
            return []
        if watched and (monitor := watched.monitors.get(name)) and monitor.has_listened:
            return [Passed(f"host {name}", "Its guests have booted, and have run the runner.")]
        config = HostConfig.of(name, settings, known_install_id(settings.state_dir) or INSTALL_ID)
        return await _checks(config.host, watched).trial(config)

    # The hosts take turns, since several of them can share a Mac's two places.
    return [result for name in with_guests(settings) for result in await boot(name)]


async def _host(
    settings: Settings, name: str, state: HostState, watched: Hosts | None
) -> list[CheckResult]:
    host, alone = settings.hosts[name], watched is None
    runs_jobs = any(name in settings.hosts_of(pool) for pool in settings.pools.values())
    config = HostConfig.of(name, settings, INSTALL_ID)
    found = await _checks(host, watched).examine(config, runs_jobs, alone)
    if alone and runs_jobs:
        found += [
            error(f"host {name}", reason.code, as_sentence(describe(reason)), next_step(reason))
            for reason in disk_shortages(name, host.min_free_disk, state.report)
        ]
    isolation = host.describe_isolation(name) if runs_jobs else []
    if has_error(found):
        return found + [each for each in isolation if each.level != "ok"]
    found += isolation
    if runs_jobs and watched and state.heartbeat_at and not state.problem:
        found += await _downloads(name, watched)
    if runs_jobs and host.is_local:
        found += home_path_problems(name, settings)
    condition = _condition(name, host, state)
    return [condition, *found] if alone or not faults([condition]) else found


async def _downloads(name: str, watched: Hosts) -> list[CheckResult]:
    try:
        result = await (await watched.backend(name)).try_downloads()
    except BackendError:  # The daemon reports a host that does not answer.
        return []
    if isinstance(result, Problem):
        return [reported_by(name, result)]
    return [replace(result, subject=f"host {name}")] if result else []


def _checks(host: Host, watched: Hosts | None = None) -> MachineChecks:
    return ChecksOverSsh(watched) if host.ssh else MachineChecks()


def _condition(name: str, host: Host, state: HostState) -> CheckResult:
    subject, report = f"host {name}", state.report
    if state.problem:
        return error(subject, "down", as_sentence(state.problem), host.advice_when_down(name))
    if report.blocked and not host.unblocks_by_itself:
        return error(subject, "blocked", as_sentence(report.blocked), host.advice_when_down(name))
    if report.blocked:
        step = "Launches resume by themselves when the shortage ends."
        return warning(subject, "blocked", as_sentence(report.blocked), step)
    if state.drained:
        step = f"Run `stablehand hosts resume {name}`."
        return note(subject, "drained", "The host is drained.", step)
    if report.preparing:
        headline = f"The host is not ready yet: {as_sentence(report.preparing)}"
        return note(subject, "preparing", headline)
    os, arch = report.platform.os, report.platform.arch
    return Passed(subject, f"This is a {host.backend} host, for {os} on {arch}.")


def _own_paths(settings: Settings) -> Iterator[CheckResult]:
    problems = unwritable("paths", settings.state_dir)
    for path in settings.secret_paths:
        if _is_open_to_all(path):
            headline = f"Every user of this machine has access to {path}."
            step = f"Run `chmod o= {path}`."
            problems.append(warning("paths", f"open:{path.name}", headline, step))
    yield from problems
    if not problems:
        yield Passed("paths", f"State is private, in {settings.state_dir}.")


def _is_open_to_all(path: Path) -> bool:
    try:
        can_enter = all(folder.stat().st_mode & 0o001 for folder in path.parents)
        return can_enter and bool(path.stat().st_mode & 0o007)
    except OSError:
        return False
