"""Gathering what a plan depends on, as copies that stay still while it is made."""

from dataclasses import replace

from app.backends.base import Phase
from app.capacity.advisor import Advisor
from app.model.directory import Target
from app.model.host import HostState
from app.model.reason import because
from app.planner.snapshot import Backoff, PlannerState, Snapshot
from app.scaler.adoption import Adoption
from app.scaler.groups import Groups
from app.scaler.hosts import Link
from app.scaler.package import Packages
from app.scaler.parts import Parts
from app.scaler.strays import strays_on

SKEW_NOISE = 2.0  # it is measured in whole seconds, across the network


class Snapshots:
    def __init__(
        self, parts: Parts, groups: Groups, packages: Packages, adoption: Adoption, advisor: Advisor
    ) -> None:
        self._parts = parts
        self._groups = groups
        self._packages = packages
        self._adoption = adoption
        self._advisor = advisor

    def take(self, state: PlannerState) -> Snapshot:
        parts, demand = self._parts, self._parts.demand
        now, skew = parts.clock.now(), parts.github.clock_skew or 0.0
        snapshot = Snapshot(
            now=now,
            directory=demand.repos.directory,
            hosts={name: self._host_state(link) for name, link in parts.hosts.links.items()},
            jobs=list(demand.work.jobs.values()),
            runs=dict(demand.work.runs),
            coverage=dict(demand.repos.coverage),
            runners=list(parts.fleet.runners.values()),
            state=replace(state, grown_at=parts.fleet.grown_at),
            backoffs={**parts.backoffs.current, **self._without_a_package(now)},
            runner_groups=self._groups.by_pool(),
            wants=self._advisor.wants,
            clock_skew=skew if abs(skew) > SKEW_NOISE else 0.0,
        )
        warm = self._advisor.warm(snapshot, parts.settings.current)
        return replace(snapshot, warm=warm) if warm else snapshot

    def _host_state(self, link: Link) -> HostState:
        settings, report = self._parts.settings.current, link.state.report
        if unplaced := self._adoption.unplaced.get(link.name):
            working = sum(found.working for found in unplaced)
            report = replace(report, foreign_jobs=report.foreign_jobs + working)
        in_use = any(link.name in settings.hosts_of(pool) for pool in settings.pools.values())
        if settings.autoscale != "live" or not in_use:
            report = replace(report, preparing=None)  # nothing is being fetched
        drained = self._parts.hosts.is_drained(link, settings)
        strays = sum(stray.phase is not Phase.EXITED for stray in strays_on(link, self._parts))
        # A cluster may take minutes to add nodes, and must see all the Pods to add enough.
        untried = link.host.is_local and not link.has_listened
        return replace(link.state, report=report, drained=drained, strays=strays, untried=untried)

    def _without_a_package(self, now: float) -> dict[tuple[str, str | Target], Backoff]:
        """To a waiting job, a download that keeps failing is a launch that keeps failing."""
        settings, links = self._parts.settings.current, self._parts.hosts.links
        return {
            (name, host): Backoff(1, now, now + 5, because("error", error=problem))
            for host, problem in self._packages.problems.items()
            if host in links and links[host].state.report.preparing
            for name, pool in settings.pools.items()
            if host in settings.hosts_of(pool)
        }
