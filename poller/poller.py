"""Runs the poller's loop, which turns poll requests and changes of settings or repos into reads."""

import asyncio
import math

from app.clock import Clock
from app.demand import Demand
from app.demand.requests import PollRequests
from app.github.client import GitHub
from app.model.health import WebhookState
from app.model.job import Status
from app.settings.live import LiveSettings
from poller.annotations import Annotations
from poller.context import PollerContext
from poller.cron_times import CronTimes
from poller.deliveries import DeliveryLog, webhook_state
from poller.discovery import Discovery
from poller.follow_ups import FollowUps
from poller.fork_policies import ForkPolicies
from poller.history import History
from poller.interest import Interest
from poller.polls import Polls
from poller.pull_requests import PullRequests
from poller.pushes import Pushes
from poller.reads import Reads
from poller.rechecks import Rechecks
from poller.runner_groups import RunnerGroups
from poller.schedules import Schedules
from poller.stale_jobs import StaleJobs

_REVIEW_INTERVAL = 5.0


class Poller:
    def __init__(
        self, github: GitHub, demand: Demand, settings: LiveSettings, clock: Clock
    ) -> None:
        self._github = github
        self._demand = demand
        self._settings = settings
        self._clock = clock
        self._wake = asyncio.Event()
        self.progress_at = clock.monotonic()
        demand.requests.added.connect(self._wake.set)
        settings.changed.connect(self._wake.set)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            reads = Reads(self._github, self._clock, tasks)
            dispatch = Dispatch(
                PollerContext(self._github, self._demand, self._settings, self._clock, reads)
            )
            while True:
                self.progress_at = self._clock.monotonic()
                requests = self._demand.requests.take()
                if self._github.configured:
                    dispatch.step(requests)
                await self._clock.wait(self._wake, _REVIEW_INTERVAL)


class Dispatch:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._demand = context.demand
        self._rechecks = Rechecks(context)
        self._pull_requests = PullRequests(context, self._rechecks)
        self._polls = Polls(context, self._rechecks, self._pull_requests)
        self._follow_ups = FollowUps(context, self._rechecks)
        self._pushes = Pushes(context, self._follow_ups)
        self._cron_times = CronTimes(context, self._follow_ups)
        self._discovery = Discovery(context, self._pushes, self._polls)
        self._deliveries = DeliveryLog(context)
        self._history = History(context)
        self._schedules = Schedules(context)
        self._stale_jobs = StaleJobs(context, self._discovery, self._polls)
        self._fork_policies = ForkPolicies(context)
        self._runner_groups = RunnerGroups(context)
        self._annotations = Annotations(context)
        self._followed: Interest | None = None
        self._directory_read = False
        self._reviewed_at = -math.inf

    def step(self, requests: PollRequests) -> None:
        interest = self._context.interest
        if interest is not self._followed:
            self._follow(interest)
        if self._discovery.done != self._directory_read:
            self._directory_read = self._discovery.done
            self._demand.repos.watch(interest.repo_ids, self._directory_read)
        self._read_by_id(requests)
        self._poll(requests)
        if self._context.clock.monotonic() - self._reviewed_at >= _REVIEW_INTERVAL - 0.01:
            self._review()
        health = self._demand.feeds.health
        if self._discovery.errors != health.listing_errors:
            health.listing_errors = self._discovery.errors
            self._demand.changed.send()

    def _follow(self, interest: Interest) -> None:
        before, self._followed = self._followed, interest
        new_settings = before is None or before.settings is not interest.settings
        if new_settings:
            self._deliveries.plan()
            self._discovery.request(None)
            self._stale_jobs.plan()
            self._cron_times.plan()
        self._demand.repos.watch(interest.repo_ids, self._directory_read)
        self._polls.watch()
        self._fork_policies.follow()
        self._runner_groups.follow()
        self._review()
        for job in self._demand.work.jobs.values():
            if job.status is Status.QUEUED and job.run_id not in self._demand.work.runs:
                self._rechecks.unblock(job)
        for repo_id in interest.repo_ids:
            self._schedules.plan(repo_id)
            self._history.plan(repo_id)

    def _read_by_id(self, requests: PollRequests) -> None:
        for job_id in requests.runless:
            if job := self._demand.work.jobs.get(job_id):
                self._rechecks.unblock(job)
        for job_id, repo_id in requests.jobs.items():
            self._rechecks.job(job_id, repo_id)
        for run_id, repo_id in requests.runs.items():
            self._rechecks.run(run_id, repo_id)
        for installation_id in requests.directories:
            self._discovery.request(installation_id)
        for repo_id in requests.fork_policies:
            self._fork_policies.prompt(repo_id)
        for installation_id in requests.annotations:
            self._annotations.plan(installation_id)

    def _poll(self, requests: PollRequests) -> None:
        for repo_id in requests.polls:
            self._polls.prompt(repo_id)
        for repo_id, finished_run in requests.finished:
            self._follow_ups.job_finished(repo_id, finished_run)
        for repo_id in requests.changed_repos:
            self._polls.note_change(repo_id)

    def _review(self) -> None:
        health, clock = self._demand.feeds.health, self._context.clock
        self._reviewed_at = clock.monotonic()
        state = WebhookState.OFF
        if self._context.live.credentials.webhook_secret:
            state = webhook_state(
                health.last_delivery_at, self._demand.feeds.unannounced.values(), clock.now()
            )
        if state is WebhookState.HEALTHY and health.wrong_signatures_in_a_row:
            state = WebhookState.UNPROVEN
        if state is not health.webhooks:
            health.webhooks = state
            self._demand.changed.send()
        health.history = self._history.progress()
        health.cron_unreadable = self._schedules.unreadable
        self._pull_requests.watch()
        self._polls.review()
        self._pushes.watch()
