"""Builds the parts of the planner's snapshot that describe hosts and failing launches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from app.model.directory import Target
from app.model.host import HostState
from app.model.instance import Activity, Adopted
from app.model.reason import Reason
from app.model.runner import Runner
from app.planner.snapshot import Backoff
from app.scaler.hosts.monitor import HostMonitor
from app.settings import Settings


def host_state(
    monitor: HostMonitor, drained: bool, unplaced: Sequence[Adopted], settings: Settings
) -> HostState:
    name, report = monitor.config.name, monitor.state.report
    if working := sum(found.working for found in unplaced):
        report = replace(report, foreign_jobs=report.foreign_jobs + working)
    in_use = any(name in settings.hosts_of(pool) for pool in settings.pools.values())
    if settings.autoscale != "live" or not in_use:
        report = replace(report, preparing=None)  # No package is fetched for such a host.
    # A cluster never counts as untried, because it must see all the pending Pods to add enough
    # nodes, and that may take minutes.
    untried = monitor.host.machine is not None and not monitor.has_listened
    return replace(
        monitor.state,
        report=report,
        drained=drained,
        untried=untried,
        lists_runners=monitor.is_listing,
    )


def activity_of(runners: Iterable[Runner], hosts: Sequence[HostMonitor]) -> dict[str, Activity]:
    adopted = {(m.config.name, one.folder): one for m in hosts for one in m.adoptions.runners}
    ours = {name: instance for monitor in hosts for name, instance in monitor.instances.items()}
    seen = ((r.key, adopted.get((r.host, r.folder or "")) or ours.get(r.key)) for r in runners)
    return {key: one.activity for key, one in seen if one and one.activity}


def without_a_package(
    problems: Mapping[str, Reason], hosts: Mapping[str, HostState], settings: Settings, now: float
) -> dict[tuple[str, str | Target], Backoff]:
    """Return a back-off for each pool on a host that cannot download the runner package.

    A waiting job then shows the download's error, as it would show the error of a failed launch.
    """
    return {
        (name, host): Backoff(1, now, now + 5, problem)
        for host, problem in problems.items()
        if host in hosts and hosts[host].report.preparing
        for name, pool in settings.pools.items()
        if host in settings.hosts_of(pool)
    }
