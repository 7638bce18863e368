"""The runners that exist, looked up by the jobs that they fit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from app.model.directory import Repo, Target
from app.model.labels import Labels, fits
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.spec import Lifecycle
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot


class Reach(NamedTuple):
    """The facts that decide which runners can take a job. Jobs of many repos can share them."""

    targets: tuple[Target, ...]  # Only the targets that have runners are listed.
    labels: Labels
    candidates: tuple[PoolCandidate, ...]
    withheld: bool = False


class Supply:
    def __init__(self, snapshot: Snapshot, down: Mapping[str, Reason | None]) -> None:
        # Each host in the settings has an entry, which is None while the host is up.
        self.down = down
        self.ready: dict[str, Runner] = {}  # These runners can take a job. They are listed by key.
        self.with_unknown_job = [runner for runner in snapshot.runners if runner.job_is_unknown]
        self._by_target: dict[Target, list[Runner]] = {}
        self._fitting: dict[Reach, list[Runner]] = {}
        self._able: dict[Reach, list[Runner]] = {}
        for runner in snapshot.runners:
            if runner.state is not State.GONE:
                self._by_target.setdefault(runner.target, []).append(runner)
            is_up = runner.host in down and (
                not down[runner.host] or runner.kind is Lifecycle.ADOPTED
            )
            if is_up and runner.can_take_a_job:
                self.ready[runner.key] = runner

    def host_down(self, runner: Runner) -> Reason | None:
        down = self.down.get(runner.host)
        return down and because("host-down", host=runner.host, parts=(down,))

    def around(self, repo: Repo) -> list[Runner]:
        """Return the runners that are registered where a repo's jobs can reach them."""
        return [runner for target in repo.targets for runner in self._by_target.get(target, ())]

    def reach(self, repo: Repo, labels: Labels, candidates: Sequence[PoolCandidate]) -> Reach:
        targets = tuple(target for target in repo.targets if target in self._by_target)
        return Reach(targets, labels, tuple(candidates))

    def fitting(self, reach: Reach) -> Sequence[Runner]:
        """Return the runners that have the labels, whatever their state."""
        if (found := self._fitting.get(reach)) is None:
            near = (runner for target in reach.targets for runner in self._by_target[target])
            found = self._fitting[reach] = [r for r in near if fits(reach.labels, r.labels)]
        return found

    def able(self, reach: Reach) -> Sequence[Runner]:
        """Return the runners that could take such a job now, with the fewest labels first."""
        if (found := self._able.get(reach)) is None:
            pools = {None, *(candidate.name for candidate in reach.candidates)}
            found = [r for r in self.fitting(reach) if r.pool in pools and r.key in self.ready]
            if reach.withheld and not all(candidate.persistent for candidate in reach.candidates):
                # An organization runner's group may be why the jobs are withheld. A persistent or
                # adopted runner is never replaced, so it must not keep a new runner from trying.
                found = [r for r in found if not (r.is_standing and r.target.scope == "org")]
            found.sort(key=lambda runner: (len(runner.labels), runner.state is not State.IDLE))
            self._able[reach] = found
        return found
