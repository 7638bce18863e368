"""Hand-registered runners: shown and counted, but never started, stopped or reconfigured."""

from dataclasses import replace

from yarl import URL

from app.backends.process import Adopted
from app.github.payloads import Registered
from app.model.directory import Target
from app.model.job import Status
from app.model.runner import Kind, Runner, State
from app.scaler.audit import Auditor
from app.scaler.hosts import Link
from app.scaler.lifecycle import entered
from app.scaler.parts import Parts


class Adoption:
    def __init__(self, parts: Parts, auditor: Auditor) -> None:
        self.unplaced: dict[str, list[Adopted]] = {}  # by host: registered where the App is not
        self._parts = parts
        self._auditor = auditor
        self._listening: dict[str, bool] = {}  # by key, as last seen

    def follow(self) -> None:
        parts = self._parts
        known = {r.folder: r for r in parts.fleet.runners.values() if r.kind is Kind.ADOPTED}
        present = set()
        self.unplaced = {}
        for link in parts.hosts.links.values():
            if not link.has_looked:
                present |= {runner.key for runner in known.values() if runner.host == link.name}
            for found in link.adopted:
                if runner := self._identify(found, link, known.get(str(found.folder))):
                    parts.fleet.put(self._observed(runner, found))
                    present.add(runner.key)
                else:
                    self.unplaced.setdefault(link.name, []).append(found)
        for runner in known.values():
            if runner.key not in present:
                parts.fleet.drop(runner.key)
                self._listening.pop(runner.key, None)

    @property
    def problems(self) -> list[str]:
        backends = self._parts.hosts.process_backends()
        return [problem for backend in backends for problem in backend.adoption_problems] + [
            f"The runner in {found.folder} belongs to {found.github_url}, where the App is not "
            "installed. Its jobs count towards the ceiling, but its queue is not watched."
            for unplaced in self.unplaced.values()
            for found in unplaced
        ]

    def _identify(self, found: Adopted, link: Link, known: Runner | None) -> Runner | None:
        """A folder keeps the address of its registration, even after its repo is renamed."""
        if known and (known.github_id, known.name) == (found.github_id, found.name):
            if (
                self._parts.demand.repos.directory.owner(known.target) is None
            ):  # the App was reinstalled
                known = replace(known, target=self._target(found.github_url) or known.target)
            return known if known.host == link.name else replace(known, host=link.name)
        target = self._target(found.github_url)
        if target is None:
            return None
        now = self._parts.clock.now()
        return Runner(
            found.name, Kind.ADOPTED, None, link.name, target, (), State.OFFLINE,
            found.created_at, now, found.github_id, folder=str(found.folder),
        )  # fmt: skip

    def _target(self, url: str) -> Target | None:
        return self._parts.demand.repos.directory.target_named(
            URL(url).path.strip("/").removesuffix(".git")
        )

    def _observed(self, runner: Runner, found: Adopted) -> Runner:
        now = self._parts.clock.now()
        if self._listening.get(runner.key) != found.listening:
            self._listening[runner.key] = found.listening
            self._auditor.hurry(runner.target)
        listed = self._auditor.registered.get(runner.target)
        registered = listed.get(found.github_id) if listed else None
        state = _state(found, listed is not None, registered)
        if state is State.BUSY and runner.state is not State.BUSY:
            runner = replace(runner, last_job_at=now, job_id=None)
        if state is State.BUSY and runner.job_id is None:
            runner = replace(runner, job_id=self._job_of(runner))
        if registered and tuple(registered.labels) != runner.labels:
            runner = replace(runner, labels=tuple(registered.labels))
        return entered(runner, state, now)

    def _job_of(self, runner: Runner) -> int | None:
        demand = self._parts.demand
        for job in demand.work.jobs.values():
            if job.runner_name == runner.name and job.status is Status.IN_PROGRESS:
                repo = demand.repos.directory.repos.get(job.repo_id)
                if repo and runner.target in repo.targets:
                    return job.id
        return None


def _state(found: Adopted, audited: bool, registered: Registered | None) -> State:
    if found.working:
        return State.BUSY
    if audited and registered is None:
        return State.UNREGISTERED
    online = found.listening and (registered is None or registered.online)
    return State.IDLE if online else State.OFFLINE
