"""Takes runs and their jobs from `queued` to `completed`, with GitHub's known oddities."""

import bisect
import itertools
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from app.simulator.backlog import SimBacklog
from app.simulator.model import JobSpec, SimJob, SimRepo, SimRun, SimRunner
from app.simulator.timers import DAY
from app.simulator.world import World

Lag = tuple[float, float]

HOSTED = re.compile(r"(ubuntu|windows|macos)-(latest|slim|\d).*", re.IGNORECASE)
BILLING = "The job was not started because your account is locked due to a billing issue."


def _names(spec: JobSpec) -> list[str]:
    if spec.matrix == 1:
        return [spec.name]
    return [f"{spec.name} ({leg})" for leg in range(1, spec.matrix + 1)]


def _status(jobs: list[SimJob]) -> str:
    if any(job.status == "waiting" for job in jobs):
        return "waiting"
    return "in_progress" if any(job.started_at is not None for job in jobs) else "queued"


def _conclusion(run: SimRun) -> str:
    if run.cancelled:
        return "cancelled"
    passed = all(job.conclusion in {"success", "skipped"} for job in run.jobs)
    return "success" if passed else "failure"


def _notify(listeners: list[Callable[[SimJob], None]], job: SimJob) -> None:
    for listener in listeners:
        listener(job)


class Runs:
    def __init__(self, world: World, seed: int) -> None:
        self.by_id: dict[int, SimRun] = {}
        self.jobs: dict[int, SimJob] = {}
        # These jobs run on self-hosted runners, or were started by a test.
        self.running: set[SimJob] = set()
        self.peak_running = 0
        # Queued jobs expire after 24 hours, though GitHub sometimes fails to expire them.
        self.expire_queued = True
        # A listener kills a cancelled worker after this many real seconds.
        self.cancel_grace = 285.0
        self.backlog = SimBacklog()
        self.on_queued: list[Callable[[SimJob], None]] = []
        self.on_started: list[Callable[[SimJob], None]] = []
        self.on_completed: list[Callable[[SimJob], None]] = []
        # Each lag is a range of seconds. GitHub promises none of them.
        self.pushed_at_lag: Lag | None = (0.0, 0.0)  # With None, `pushed_at` never moves.
        self.open_issues_lag: Lag | None = (0.0, 0.0)  # With None, the count never moves.
        self.run_lag: Lag = (0.0, 0.0)  # This passes between `push` and its run.
        # This passes between a job's end and the jobs that need it.
        self.needs_lag: Lag = (0.0, 0.0)
        self._random = random.Random(seed)
        self._world = world
        self._run_ids = itertools.count(33_000_000_001)
        self._job_ids = itertools.count(100_000_000_001)

    def create(
        self,
        repo: SimRepo,
        *specs: JobSpec,
        event: str | None = None,
        fork: bool = False,
        held: bool = False,
        unapproved: bool = False,
        workflow: str = "ci.yml",
        branch: str = "main",
    ) -> SimRun:
        """Trigger a run. A `held` or `unapproved` run has no jobs until `release` is called.

        A held run is `pending`, as in a concurrency group. An unapproved run waits for a
        maintainer.
        """
        if unknown := {need for spec in specs for need in spec.needs} - {s.name for s in specs}:
            raise ValueError(f"needs names no job of this run: {sorted(unknown)}")
        event = event or ("pull_request" if fork else "push")
        run = self._new_run(repo, specs, self._world.now(), event, workflow, branch)
        if fork:
            run.head_repo = self._world.fork(repo)
        run.conclusion = "action_required" if unapproved else None
        self.set_status(run, "completed" if unapproved else "pending" if held else "queued")
        self._announce_run(run, "requested")
        if run.status == "queued":
            self._advance(run)
        return run

    def authorized(self, authorization: str) -> SimJob | None:
        """Return the running job whose token an Authorization header holds."""
        return next((job for job in self.running if authorization == f"Bearer {job.token}"), None)

    def push(self, repo: SimRepo, *specs: JobSpec) -> None:
        """Push to a repo, which moves its `pushed_at` and creates a run, each after its lag."""
        now = self._world.now()

        def show() -> None:
            repo.pushed_at = max(now, repo.pushed_at or 0)

        if self.pushed_at_lag:
            self._after(self.pushed_at_lag, show)
        self._after(self.run_lag, lambda: self.create(repo, *specs))

    def open_pull_request(self, repo: SimRepo, *specs: JobSpec) -> None:
        """Open a pull request, which raises `open_issues` and creates a run, each after its lag."""

        def count() -> None:
            repo.open_issues += 1

        if self.open_issues_lag:
            self._after(self.open_issues_lag, count)
        self._after(self.run_lag, lambda: self.create(repo, *specs, event="pull_request"))

    def release(self, run: SimRun) -> None:
        run.conclusion = None
        self.set_status(run, "queued")
        self._advance(run)

    def approve(self, run: SimRun) -> None:
        for job in [job for job in run.jobs if job.status == "waiting"]:
            job.status = "queued"
            self._enqueue(job)
        self._advance(run)

    def cancel(self, run: SimRun) -> None:
        run.cancelled = True
        for job in run.jobs:
            self.backlog.discard(job)  # A freed runner would otherwise take the run's next job.
        for job in run.jobs:
            if job.runner and job.runner.online and job.status == "in_progress":
                job.runner.tell("cancel", grace=self.cancel_grace)
            else:
                self.complete(job, "cancelled")
        self._advance(run)

    def rerun(self, run: SimRun, *, failed_only: bool = False) -> None:
        """Start a new attempt. Jobs that are carried over get new ids and keep their old times."""
        if run.status != "completed":
            raise ValueError("only a completed run can be run again")
        passed = [job for job in run.jobs if failed_only and job.conclusion == "success"]
        run.attempts.append([])
        run.conclusion, run.cancelled, run.started_at = None, False, self._world.now()
        self.set_status(run, "queued")
        self._announce_run(run, "requested")
        for old in passed:
            job = replace(old, id=next(self._job_ids), attempt=run.attempt)
            job.created_at = run.started_at
            self._announce(self._add(job), "completed")
        self._advance(run)

    def start(self, job: SimJob, runner: SimRunner | None = None) -> None:
        """Start a queued job on `runner`, or else on a runner that the simulator does not track."""
        if job.status != "queued":
            raise ValueError(f"job {job.id} is {job.status}, not queued")
        self.running.add(job)
        self.peak_running = max(self.peak_running, len(self.running))
        self._begin(job, runner)

    def finish(self, job: SimJob, conclusion: str | None = None) -> None:
        """End a job's main step. On a runner process the job completes a moment later."""
        conclusion = conclusion or job.spec.conclusion
        if job.runner and job.runner.online and job.runner.job is job:
            job.runner.tell("finish", conclusion=conclusion)
            return
        if job.status == "queued" and conclusion not in {"cancelled", "skipped"}:
            self.start(job)
        self.complete(job, conclusion)

    def finish_when_due(self, job: SimJob) -> None:
        def finish() -> None:
            if not job.aborted:
                self.finish(job)

        if job.spec.duration is not None:
            self._world.timers.after(job.spec.duration, finish)

    def complete(self, job: SimJob, conclusion: str) -> None:
        if job.status == "completed":
            return
        self._close(job, conclusion)
        self.backlog.discard(job)
        _notify(self.on_completed, job)
        self._after(self.needs_lag, lambda: self._advance(job.run))

    def stuck(self, repo: SimRepo, *, age: float = 0.0, status: str = "queued") -> SimRun:
        """Create a run that has no jobs and never ends."""
        run = self._new_run(repo, (), self._world.now() - age)
        self.set_status(run, status, run.created_at)
        return run

    def startup_failure(self, repo: SimRepo, labels: Sequence[str]) -> SimJob:
        """Create a job that stays `queued` for ever in a run that has ended. No runner gets it."""
        run = self.stuck(repo)
        job = self._new_job(run, JobSpec(labels=labels), "build")
        self._announce(job, "queued")
        self._conclude(run, "startup_failure")
        return job

    def check_run(self, run: SimRun, conclusion: str = "success") -> SimJob:
        """Add another tool's check run, which looks like a completed job without labels."""
        job = self._new_job(run, JobSpec("Test report", labels=()), "Test report")
        self._close(job, conclusion)
        return job

    def backdate(
        self, repo: SimRepo, *specs: JobSpec, at: float, wait: float = 5.0, event: str = "push"
    ) -> SimRun:
        """Add a finished run that was created at `at`, without sending a webhook."""
        run = self._new_run(repo, specs, at, event)
        for spec in specs:
            for name in _names(spec):
                job = self._new_job(run, spec, name)
                job.status, job.conclusion = "completed", spec.conclusion
                job.created_at, job.started_at = at, at + wait
                job.completed_at = at + wait + (spec.duration or 0)
        run.conclusion = _conclusion(run)
        self.set_status(run, "completed", max([at, *(job.completed_at or at for job in run.jobs)]))
        return run

    def set_status(self, run: SimRun, status: str, at: float | None = None) -> None:
        """List a run under this status, whatever its jobs say, until one of them changes."""
        if run.statuses:
            run.repo.runs_by_status[run.status].discard(run)
        run.statuses.append((self._world.now() if at is None else at, status))
        run.repo.runs_by_status[status].add(run)

    def _after(self, lag: Lag, callback: Callable[[], object]) -> None:
        if seconds := self._random.uniform(*lag):
            self._world.timers.after(seconds, callback)
        else:
            callback()

    def _new_run(
        self,
        repo: SimRepo,
        specs: Sequence[JobSpec],
        at: float,
        event: str = "push",
        workflow: str = "ci.yml",
        branch: str = "main",
    ) -> SimRun:
        number = len(repo.runs) + 1
        run = SimRun(
            next(self._run_ids), repo, repo, specs, number, event, workflow, branch, at, at
        )
        self.by_id[run.id] = run
        bisect.insort(repo.runs, run, key=lambda run: run.created_at)
        return run

    def _new_job(self, run: SimRun, spec: JobSpec, name: str) -> SimJob:
        labels, now = list(spec.labels), self._world.now()
        return self._add(SimJob(next(self._job_ids), run, spec, name, labels, run.attempt, now))

    def _add(self, job: SimJob) -> SimJob:
        self.jobs[job.id] = job
        job.run.jobs.append(job)
        return job

    def _advance(self, run: SimRun) -> None:
        """Create the jobs whose needs are met, then bring the run's status up to date."""
        while not run.cancelled and (ready := self._next_ready(run)):
            self._create_jobs(run, *ready)
        if run.status == "completed":
            return
        if all(job.status == "completed" for job in run.jobs):
            self._conclude(run, _conclusion(run))
        elif (status := _status(run.jobs)) != run.status:
            self.set_status(run, status)
            if status == "in_progress":
                self._announce_run(run, "in_progress")

    def _next_ready(self, run: SimRun) -> tuple[JobSpec, list[str]] | None:
        made = {job.name for job in run.jobs}
        unfinished = {job.spec.name for job in run.jobs if job.status != "completed"}
        missing = {s.name: [name for name in _names(s) if name not in made] for s in run.specs}
        for spec in run.specs:
            blocked = any(need in unfinished or missing[need] for need in spec.needs)
            if missing[spec.name] and not blocked:
                return spec, missing[spec.name]
        return None

    def _create_jobs(self, run: SimRun, spec: JobSpec, names: list[str]) -> None:
        needed = [job for job in run.jobs if job.spec.name in spec.needs]
        skip = spec.conclusion == "skipped" or any(job.conclusion != "success" for job in needed)
        for job in [self._new_job(run, spec, name) for name in names]:
            if skip:
                job.labels = []
                self._close(job, "skipped")
            elif spec.environment:
                # GitHub announces such a job as `queued` before and after its approval.
                self._announce(job, "queued")
                job.status = "waiting"
                self._announce(job, "waiting")
            else:
                self._enqueue(job)

    def _enqueue(self, job: SimJob) -> None:
        self._announce(job, "queued")
        if job.repo.owner.billing_blocked:
            job.annotation = BILLING
            self._close(job, "failure")
        elif len(job.labels) == 1 and HOSTED.fullmatch(job.labels[0]):
            self._world.timers.after(0, lambda: self._run_hosted(job))
        else:
            self._world.timers.after(DAY, lambda: self._expire(job))
            self.backlog.add(job)
            _notify(self.on_queued, job)

    def _expire(self, job: SimJob) -> None:
        if job.status == "queued" and self.expire_queued:
            self.complete(job, "cancelled")

    def _run_hosted(self, job: SimJob) -> None:
        if job.status == "queued":
            self._begin(job, None)
            self.finish_when_due(job)

    def _begin(self, job: SimJob, runner: SimRunner | None) -> None:
        job.status, job.started_at, job.runner = "in_progress", self._world.now(), runner
        job.run.in_progress[job.spec.name] += 1
        self.backlog.discard(job)
        _notify(self.on_started, job)
        self._announce(job, "in_progress")
        self._advance(job.run)

    def _close(self, job: SimJob, conclusion: str) -> None:
        job.run.in_progress[job.spec.name] -= job.status == "in_progress"
        job.status, job.conclusion, job.completed_at = "completed", conclusion, self._world.now()
        self.running.discard(job)
        self._announce(job, "completed")

    def _conclude(self, run: SimRun, conclusion: str) -> None:
        run.conclusion = conclusion
        self.set_status(run, "completed")
        self._announce_run(run, "completed")

    def _announce(self, job: SimJob, action: str) -> None:
        self._world.webhooks.about_repo(
            job.repo, "workflow_job", action, lambda: {"workflow_job": self._world.shapes.job(job)}
        )

    def _announce_run(self, run: SimRun, action: str) -> None:
        shapes = self._world.shapes
        self._world.webhooks.about_repo(
            run.repo,
            "workflow_run",
            action,
            lambda: {
                "workflow_run": shapes.run(run),
                "workflow": shapes.workflow(run.repo, run.workflow),
            },
        )
