"""The runners that exist, looked up by the jobs that they fit."""

from collections.abc import Mapping, Sequence

from app.model.directory import Repo, Target
from app.model.labels import Labels, fits
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.spec import Kind
from app.planner.result import HostLoad
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot


class Supply:
    def __init__(self, snapshot: Snapshot, hosts: Mapping[str, HostLoad]) -> None:
        self.ready: dict[str, Runner] = {}  # those that can take a job, by key
        self.unlearned: list[Runner] = []  # took a job, but which one is not yet known
        self.hosts = hosts
        self._by_target: dict[Target, list[Runner]] = {}
        self._targets: dict[int, tuple[Target, ...]] = {}
        self._fitting: dict[tuple[object, Labels], list[Runner]] = {}
        self._able: dict[object, list[Runner]] = {}
        for runner in snapshot.runners:
            if runner.job_is_unknown:
                self.unlearned.append(runner)
            if runner.state is not State.GONE:
                self._by_target.setdefault(runner.target, []).append(runner)
            if runner.can_take_a_job:
                host = hosts.get(runner.host)
                if host and (not host.down or runner.kind is Kind.ADOPTED):
                    self.ready[runner.key] = runner

    def host_down(self, runner: Runner) -> Reason | None:
        host = self.hosts.get(runner.host)
        down = host.down if host else None
        return down and because("host-down", host=runner.host, parts=(down,))

    def around(self, repo: Repo) -> list[Runner]:
        """Registered where this repo's jobs can reach them."""
        return [runner for target in repo.targets for runner in self._by_target.get(target, ())]

    def fitting(self, repo: Repo, labels: Labels) -> Sequence[Runner]:
        """In any state. Repos that have only their organization's runners share one list."""
        if (targets := self._targets.get(repo.id)) is None:
            targets = tuple(filter(self._by_target.__contains__, repo.targets))
            self._targets[repo.id] = targets
        if not targets:
            return ()
        key = (targets, labels)
        if key not in self._fitting:
            self._fitting[key] = [r for r in self.around(repo) if fits(labels, r.labels)]
        return self._fitting[key]

    def able(
        self, fitting: Sequence[Runner], candidates: Sequence[PoolCandidate], withheld: bool = False
    ) -> Sequence[Runner]:
        """Those that could take a job now, the least special first. Equal askers share one list."""
        if not self.ready:
            return ()
        if (key := (id(fitting), candidates, withheld)) not in self._able:
            pools = {None, *(candidate.name for candidate in candidates)}
            able = [r for r in fitting if r.pool in pools and r.key in self.ready]
            if withheld and not all(candidate.persistent for candidate in candidates):
                # Its group may be what holds the jobs, and a runner that stays is never replaced.
                able = [r for r in able if not (r.is_standing and r.target.scope == "org")]
            self._able[key] = sorted(able, key=lambda r: (len(r.labels), r.state is not State.IDLE))
        return self._able[key]
