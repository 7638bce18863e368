"""Wires the daemon together. Every loop is a named task, and a loop that dies ends the process."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from app import statedir, version
from app.backends.registry import open_backend
from app.capacity.advisor import Advisor
from app.capacity.estimator import Estimator
from app.capacity.sampler import keep_sampling
from app.clock import Clock
from app.demand import Demand
from app.demand.runner_hints import RunnerHints
from app.github.client import GitHub
from app.job_hooks.reach import Machines
from app.job_hooks.service import AdmissionService
from app.listening import bind, local_url, serving, webhook_only
from app.retry import RetryQueue
from app.scaler.controls import Controls
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.known import KnownHosts
from app.scaler.hosts.packages import Packages
from app.scaler.runners.controller import RunnerController
from app.scaler.runners.registrations import Registrations
from app.scaler.runners.steps import Steps
from app.scaler.runners.twin import Twin
from app.scaler.scaler import Scaler
from app.settings.live import LiveSettings
from app.status.alerts.alerter import Alerter
from app.status.failed_jobs import FailedJobs
from app.status.journal import Journal
from app.status.monitor import Monitor
from app.status.runner_logs import Logbook
from app.store.database import Database
from app.store.errors import StoreError
from app.store.file import FILE_NAME
from app.store.fleet import Fleet
from app.store.retention import keep_pruned
from app.store.settings import Facts, StoredSettings
from app.store.supply import SupplyStore
from app.tasks import background
from app.web.auth.access import Access
from app.web.pages.public import PublicQueue
from app.web.render import compile_templates
from app.web.server import build_app
from app.web.services import Services
from poller.poller import Poller
from webhooks.receiver import Receiver

log = logging.getLogger(__name__)

STALLED_AFTER = 180.0


class Loop(Protocol):
    @property
    def progress_at(self) -> float: ...

    def run(self) -> Coroutine[Any, Any, None]: ...


@dataclass(frozen=True)
class Daemon:
    url: str  # This machine reaches the daemon at this address.
    access: Access
    services: Services

    def sign_in_link(self, next: str = "/") -> str:
        base = self.services.settings.current.public_url or self.url
        return base + self.access.sign_in_path(next)


@asynccontextmanager
async def running(
    settings: LiveSettings, clock: Clock, notice: str | None = None
) -> AsyncIterator[Daemon]:
    """Run the daemon for the length of the block. Its runners carry on afterwards."""
    config = settings.current
    async with AsyncExitStack() as stack:
        stack.enter_context(statedir.claimed(config.state_dir))
        listener = stack.enter_context(bind("listen", config.listen))
        second = config.webhook_listen
        tunnel = stack.enter_context(bind("webhook_listen", second)) if second else None
        access = Access.open(config.token_file, clock)
        database = await stack.enter_async_context(
            Database.open(config.state_dir / FILE_NAME, clock)
        )
        await settings.attach(StoredSettings(database))
        demand = await Demand.open(database, clock)
        github = await stack.enter_async_context(GitHub(settings, clock))
        url = local_url(listener)
        stack.enter_context(statedir.advertised(config.state_dir, url))
        install_id = statedir.install_id(config.state_dir)

        log.info("Stablehand %s is starting", version.running())
        tasks = await stack.enter_async_context(background())
        services = await _start(settings, clock, database, demand, github, install_id, url, tasks)
        stack.push_async_callback(_save, services)
        services = replace(services, notice=notice)
        receive = Receiver(demand, settings, clock).handle
        public = PublicQueue(services)
        app = public.serve_on(build_app(services, access, receive))
        await stack.enter_async_context(serving(app, listener))
        if tunnel:
            await stack.enter_async_context(serving(public.serve_on(webhook_only(receive)), tunnel))
        yield Daemon(url, access, services)


async def _start(
    settings: LiveSettings,
    clock: Clock,
    database: Database,
    demand: Demand,
    github: GitHub,
    install_id: str,
    url: str,
    tasks: asyncio.TaskGroup,
) -> Services:
    queue, supply = RetryQueue(tasks, clock), SupplyStore(database)
    await supply.load()
    hosts = Hosts(open_backend, install_id, KnownHosts(settings.current.state_dir), tasks, clock)
    hosts.drained |= await supply.drained_hosts()
    fleet = await Fleet.open(database, install_id, settings.current)
    advisor = Advisor(database, demand, settings, clock)
    await advisor.load()
    logbook = Logbook(fleet, hosts, settings)
    failed_jobs = FailedJobs(database, demand, fleet, hosts, logbook, clock)
    packages, twin = Packages(github, demand, hosts, settings, clock), Twin(clock)
    registrations = Registrations(github, demand, fleet, hosts, twin, clock)
    steps = Steps(github, hosts, demand, logbook.keep, clock)
    runners = RunnerController(
        fleet, steps, registrations, twin, hosts, demand, settings, queue, clock
    )
    scaler = Scaler(
        fleet,
        runners,
        registrations,
        hosts,
        packages,
        supply,
        demand,
        github,
        advisor.advise,
        settings,
        queue,
        clock,
    )
    controls = Controls(runners, hosts, packages, scaler.take_snapshot, supply, settings, clock)
    estimator = Estimator(settings, clock)
    journal = Journal(supply, demand, queue, clock)
    admission = AdmissionService(database, settings, clock, Machines(hosts))

    hints = RunnerHints(demand, settings, clock)

    def planned() -> None:
        hints.follow(scaler.snapshot.runners)
        advisor.usage.note_sizes(scaler.sizes.by_job)
        journal.plan_made(scaler.plan, scaler.snapshot, settings.current.autoscale)
        admission.plan_made(scaler.plan, scaler.snapshot)
        estimator.plan_made(scaler.plan, scaler.snapshot)

    advisor.changed.connect(scaler.wake.set)
    scaler.changed.connect(planned)
    runners.listeners.append(journal.runner_event)
    loops: dict[str, Loop] = {
        "scaler": scaler,
        "poller": Poller(github, demand, settings, clock),
        "admission": admission,
        "advisor": advisor,
        "sizes": advisor.sizes,
    }
    for name, loop in loops.items():
        tasks.create_task(loop.run(), name=name)
    sampling = keep_sampling(scaler, supply, clock, lambda: admission.holds)
    tasks.create_task(sampling, name="sampler")
    tasks.create_task(estimator.run(), name="estimator")
    tasks.create_task(settings.watch(clock), name="config file")
    tasks.create_task(_warm_up(clock), name="templates")
    cutoff = partial(_retention_cutoff, settings, clock, github)
    tasks.create_task(
        keep_pruned([demand.work, supply, admission, advisor, logbook], clock, cutoff),
        name="pruner",
    )
    stalled = partial(_stalled, loops, clock)
    alerts = Alerter(settings, Facts(database), url, clock)
    monitor = Monitor(
        settings,
        database,
        demand,
        github,
        scaler,
        runners,
        hosts,
        packages,
        twin,
        alerts,
        admission,
        stalled,
        clock,
    )
    await monitor.load()
    tasks.create_task(monitor.run(), name="monitor")
    tasks.create_task(failed_jobs.run(), name="failed jobs")
    return Services(
        settings,
        clock,
        database,
        demand,
        supply,
        github,
        scaler,
        controls,
        fleet,
        hosts,
        runners.backoffs.launches,
        estimator,
        journal,
        logbook,
        admission,
        advisor,
        monitor,
        stalled,
    )


async def _warm_up(clock: Clock) -> None:
    await clock.sleep(10)  # Catching up with GitHub comes first.
    await asyncio.to_thread(compile_templates)


def _stalled(loops: Mapping[str, Loop], clock: Clock) -> list[str]:
    now = clock.monotonic()
    return [name for name, loop in loops.items() if now - loop.progress_at > STALLED_AFTER]


def _retention_cutoff(settings: LiveSettings, clock: Clock, github: GitHub) -> float | None:
    """Return the time before which history is pruned, or None unless GitHub agrees on the date.

    A clock that is years ahead would otherwise prune everything.
    """
    skew = github.clock_skew
    if skew is None or abs(skew) > 3600:
        return None
    return clock.now() - settings.current.history.retention


async def _save(services: Services) -> None:
    with suppress(StoreError):
        await services.fleet.flush()
        await services.journal.save()
        await services.monitor.save_deaths()
        await services.advisor.sizes.save()
        await services.advisor.usage.samples.save()
