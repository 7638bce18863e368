"""Applies each kind of event to the store. Nothing here calls GitHub."""

from functools import partial

from pydantic import ValidationError

from app.clock import Clock
from app.demand import Demand
from app.github.parsing import TooLarge, is_broken_json, parse
from app.github.payloads import (
    InstallationPayload,
    JobPayload,
    Payload,
    Reference,
    RepoPayload,
    RunPayload,
)
from app.model import membership
from app.model.directory import Repo, RepoDirectory
from app.model.job import Feed, Status
from app.model.merge import Observation, has_ended


class BrokenJson(Exception):
    pass


class WebhookEvent(Payload):
    installation: Reference | None = None

    @property
    def installation_id(self) -> int | None:
        """Return the installation's id.

        Deliveries have come with the id 0, which counts as none.
        """
        return self.installation.id or None if self.installation else None


class AnyEvent(WebhookEvent):
    repository: Reference | None = None


class RepoEvent(WebhookEvent):
    action: str = ""
    repository: RepoPayload

    @property
    def repo(self) -> Repo:
        return self.repository.to_repo(self.installation_id)


class JobEvent(RepoEvent):
    workflow_job: JobPayload
    deployment: Payload | None = None


class RunEvent(RepoEvent):
    workflow_run: RunPayload


class InstallationEvent(Payload):
    action: str
    installation: InstallationPayload
    repositories: list[RepoPayload] | None = None
    repositories_added: list[RepoPayload] | None = None
    repositories_removed: list[Reference] | None = None

    def applied_to(self, directory: RepoDirectory) -> RepoDirectory:
        id = self.installation.id
        if self.action == "deleted":
            return membership.without_installation(directory, id)
        added = (repo.to_repo(id) for repo in self.repositories or self.repositories_added or ())
        removed = {repo.id or 0 for repo in self.repositories_removed or ()}
        directory = membership.with_installation(directory, self.installation.to_installation())
        return membership.without_repos(membership.announced(directory, added), id, removed)


class Events:
    def __init__(self, demand: Demand, clock: Clock) -> None:
        self._demand = demand
        self._clock = clock
        self._handlers = {
            "workflow_job": self._job,
            "workflow_run": self._run,
            "repository": self._repository,
            "installation": self._installation,
            "installation_repositories": self._installation,
            "ping": self._ping,
        }

    async def store(self, kind: str, payload: bytes) -> bool:
        """Store an event. If it is unknown or unusable, poll what it names and return False."""
        try:
            if kind in self._handlers:
                await self._handlers[kind](payload)
                return True
        except (ValidationError, TooLarge):
            pass
        self._read_instead(kind, payload)
        return False

    async def _job(self, payload: bytes) -> None:
        event = parse(JobEvent, payload)
        job = event.workflow_job.to_job(event.repository.id, Feed.WEBHOOK, self._clock.now())
        await self._demand.repos.mention(event.repo)
        await self._demand.work.observe(Observation(Feed.WEBHOOK, [job]))
        # A job behind an environment can say `queued` before its approval.
        maybe_gated = event.deployment is not None and job.status is Status.QUEUED
        if (maybe_gated or event.installation_id is None) and job.id in self._demand.work.jobs:
            self._demand.requests.job(job)

    async def _run(self, payload: bytes) -> None:
        event = parse(RunEvent, payload)
        run = event.workflow_run.to_run(event.repo)
        await self._demand.repos.mention(event.repo)
        left_open = any(
            has_ended(run, job) for job in self._demand.work.jobs_of(run.repo_id, run.id)
        )
        await self._demand.work.observe(Observation(Feed.WEBHOOK, runs=[run]))
        if left_open:
            self._demand.requests.run(run)

    async def _repository(self, payload: bytes) -> None:
        event = parse(RepoEvent, payload)
        if event.action != "deleted":
            await self._demand.repos.revise(partial(membership.announced, repos=[event.repo]))
        self._demand.requests.directory(event.installation_id)

    async def _installation(self, payload: bytes) -> None:
        event = parse(InstallationEvent, payload)
        await self._demand.repos.revise(event.applied_to)
        self._demand.requests.directory(event.installation.id)

    async def _ping(self, payload: bytes) -> None:
        parse(Payload, payload)

    def _read_instead(self, kind: str, payload: bytes) -> None:
        try:
            event = parse(AnyEvent, payload)
        except ValidationError as error:
            if is_broken_json(error):
                raise BrokenJson from None
            return
        repo_id = event.repository.id if event.repository else None
        if repo_id and repo_id in self._demand.repos.directory.repos:
            self._demand.requests.poll(repo_id)
        elif repo_id or kind.startswith("installation"):
            self._demand.requests.directory(event.installation_id)
