"""Simulates runners' registrations and sessions. An idle runner gets a fitting job at once."""

import base64
import itertools
import json
import secrets
from collections.abc import Callable, Sequence

from app.simulator.backlog import fits
from app.simulator.context import job_message
from app.simulator.faults import Faults
from app.simulator.model import (
    Account,
    Json,
    RefusalError,
    SimJob,
    SimRunner,
    SimRunnerGroup,
    Target,
)
from app.simulator.runs import Runs
from app.simulator.timers import DAY
from app.simulator.world import World

REPO_GROUP = SimRunnerGroup(1, "Default")
PICK_UP_WITHIN = 60.0


def groups_of(target: Target) -> dict[int, SimRunnerGroup]:
    return target.groups if isinstance(target, Account) else {1: REPO_GROUP}


class Runners:
    def __init__(self, world: World, runs: Runs, faults: Faults) -> None:
        self.made: dict[int, SimRunner] = {}  # This holds every registration ever made, by id.
        # A dead runner keeps its job for this long, and cannot be deleted meanwhile.
        self.lost_after = 600.0
        # If this is set, a new just-in-time runner connects by itself after this many seconds.
        self.pretend_after: float | None = None
        self.latest_version = "2.336.0"
        # This maps a version to when it was deprecated.
        self.deprecated_versions: dict[str, float] = {}
        self._world = world
        self._runs = runs
        self._faults = faults
        self._ids = itertools.count(21)
        self._idle: dict[int, SimRunner] = {}
        self._frozen: set[SimRunner] = set()
        runs.on_queued.append(self._offer)
        runs.on_started.append(self._assign)
        runs.on_completed.append(self._release)

    @property
    def present(self) -> list[SimRunner]:
        return [runner for runner in self.made.values() if runner.removed_at is None]

    def named(self, name: str) -> SimRunner:
        return {runner.name: runner for runner in self.made.values()}[name]

    def register(
        self,
        target: Target,
        name: str,
        labels: Sequence[str],
        *,
        ephemeral: bool = True,
        group: SimRunnerGroup | None = None,
    ) -> SimRunner:
        if any(other.name.lower() == name.lower() for other in target.runners.values()):
            message = f"Already exists - A runner with the name {name} already exists."
            raise RefusalError(409, message)
        runner = SimRunner(
            id=next(self._ids),
            name=name,
            target=target,
            labels=list(labels),
            group=group or groups_of(target)[1],
            ephemeral=ephemeral,
            credential=secrets.token_hex(16),
            registered_at=self._world.now(),
        )
        target.runners[runner.id] = self.made[runner.id] = runner
        self._expire_while_offline(runner)
        return runner

    def delete(self, runner: SimRunner) -> None:
        """Remove a registration on request, which GitHub refuses during a job."""
        if runner.busy and not self._faults.hide_busy:
            message = f"Runner {runner.name} is currently running a job and cannot be deleted."
            raise RefusalError(422, f"Bad request - {message}")
        self.remove(runner)

    def remove(self, runner: SimRunner) -> None:
        """End a registration. An idle listener hears of it and exits."""
        self.vanish(runner)
        if not runner.busy:
            runner.tell("gone")

    def vanish(self, runner: SimRunner) -> None:
        """Lose a registration, and leave its listener listening."""
        if runner.target.runners.pop(runner.id, None):
            runner.removed_at = self._world.now()
        self._idle.pop(runner.id, None)

    def self_update(self, runner: SimRunner) -> None:
        """Have an idle listener update itself to the newest release, and exit to be restarted."""
        self._idle.pop(runner.id, None)
        runner.tell("update", version=self.latest_version)

    def pretend(self, runner: SimRunner | str) -> SimRunner:
        """Connect a runner that has no process. `runner` may also be its just-in-time config."""
        if isinstance(runner, str):
            settings = json.loads(base64.b64decode(json.loads(base64.b64decode(runner))[".runner"]))
            runner = self.made[int(settings["AgentId"])]
        if runner.removed_at is None:
            self.connect(runner, self.latest_version, lambda m: self._act_out(runner, m))
        return runner

    def kill(self, runner: SimRunner) -> None:
        """End a runner's session abruptly, as if its process had died."""
        runner.session = None
        self._idle.pop(runner.id, None)
        self._frozen.discard(runner)
        self._expire_while_offline(runner)
        if job := runner.job:
            job.aborted = job.aborted or "runner-died"
            self._runs.running.discard(job)
            self._world.timers.after(self.lost_after, lambda: self._runs.complete(job, "failure"))

    def freeze(self, runner: SimRunner) -> None:
        """Make a runner hang. It stays online, and blocks its next job for a minute."""
        self._frozen.add(runner)

    def starve(self, runner: SimRunner) -> None:
        """Give a runner no job until it connects again, although it stays online and idle."""
        self._idle.pop(runner.id, None)

    def connect(self, runner: SimRunner, version: str, session: Callable[[Json], None]) -> None:
        runner.session, runner.version, runner.offline_since = session, version, None
        if runner.connected_at is None:
            runner.connected_at = self._world.now()
        if job := runner.job:
            self._runs.complete(job, "failure")  # The runner has come back without its job.
        else:
            self._seek_work(runner)

    def report(self, runner: SimRunner, message: Json) -> None:
        """Record what a runner says about its job."""
        if not (job := runner.job):
            return
        match message:
            case {"type": "step", "step": "main" | "always" as step}:
                job.steps.append(step)
                job.step_times[step] = self._world.now()
            case {"type": "step", "step": "started-hook" as step}:
                job.step_times[step] = self._world.now()
            case {"type": "working"}:
                self._runs.finish_when_due(job)
            case {"type": "output", "step": step, "text": text}:
                job.outputs[step] = job.outputs.get(step, "") + text
            case {"type": "exit", "step": step, "status": status}:
                job.exit_statuses[step] = status
            case {"type": "done", "conclusion": conclusion}:
                job.aborted = message.get("aborted")
                if message.get("leaving"):
                    runner.session = None
                self._runs.complete(job, conclusion)

    def _offer(self, job: SimJob) -> None:
        if runner := next((runner for runner in self._idle.values() if fits(job, runner)), None):
            self._hand_over(job, runner)

    def _assign(self, job: SimJob) -> None:
        if runner := job.runner:
            runner.job = job
            self._idle.pop(runner.id, None)
            runner.tell("job", **job_message(job, self._world.shapes))

    def _release(self, job: SimJob) -> None:
        """Free whatever a completed job held: its runner, and a place under `max-parallel`."""
        if runner := job.runner:
            runner.job = None
            if runner.ephemeral or runner.removed_at is not None:
                self.remove(runner)
            elif runner.online:
                self._seek_work(runner)
        if job.spec.max_parallel:
            self.dispatch()

    def dispatch(self) -> None:
        """Look again for work for each idle runner, as after a change to a runner group."""
        for runner in list(self._idle.values()):
            self._seek_work(runner)

    def _seek_work(self, runner: SimRunner) -> None:
        self._idle.pop(runner.id, None)
        if runner.version in self.deprecated_versions:
            runner.tell("deprecated")
        elif job := self._runs.backlog.next_for(runner):
            self._hand_over(job, runner)
        else:
            self._idle[runner.id] = runner

    def _hand_over(self, job: SimJob, runner: SimRunner) -> None:
        def queue_again() -> None:
            self.kill(runner)
            if job.status == "queued":
                self._runs.backlog.add(job)
                self._offer(job)

        if runner in self._frozen:
            self._runs.backlog.discard(job)
            self._idle.pop(runner.id, None)
            self._world.timers.after(PICK_UP_WITHIN, queue_again)
        else:
            self._runs.start(job, runner)

    def _expire_while_offline(self, runner: SimRunner) -> None:
        def expire() -> None:
            if runner.offline_since == since:
                self.vanish(runner)

        since = runner.offline_since = self._world.now()
        if runner.removed_at is None:
            self._world.timers.after(DAY if runner.ephemeral else 14 * DAY, expire)

    def _act_out(self, runner: SimRunner, message: Json) -> None:
        match message["type"]:
            case "job":
                self.report(runner, {"type": "step", "step": "main"})
                self.report(runner, {"type": "working"})
            case "finish" | "cancel":
                conclusion = message.get("conclusion", "cancelled")
                self.report(runner, {"type": "step", "step": "always"})
                self.report(runner, {"type": "done", "conclusion": conclusion})
            case _:
                self.kill(runner)
