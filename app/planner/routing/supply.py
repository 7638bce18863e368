"""The runners that exist, looked up by the jobs that they fit."""

from collections.abc import Mapping, Sequence

from app.model.directory import Repo, Target
from app.model.labels import Labels, fits
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.spec import Kind
from app.planner.result import HostLoad
from app.planner.snapshot import Snapshot


class Supply:
    def __init__(self, snapshot: Snapshot, hosts: Mapping[str, HostLoad]) -> None:
        self.ready: dict[str, Runner] = {}  # those that can take a job, by key
        self.unlearned: list[Runner] = []  # took a job, but which one is not yet known
        self.hosts = hosts
        self._by_target: dict[Target, list[Runner]] = {}
        self._targets: dict[int, tuple[Target, ...]] = {}
        self._fitting: dict[tuple[object, Labels], list[Runner]] = {}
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
            targets = self._targets[repo.id] = tuple(
                t for t in repo.targets if t in self._by_target
            )
        if not targets:
            return ()
        key = (targets, labels)
        if key not in self._fitting:
            self._fitting[key] = [r for r in self.around(repo) if fits(labels, r.labels)]
        return self._fitting[key]
