"""The process backend: puts runners' folders, processes and records together."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext, BaseBackend, contained
from app.backends.caches import finished_a_job
from app.backends.machine import Meter, runner_processes, this_platform
from app.backends.process.accounts import JobUsers
from app.backends.process.adoption import AdoptedRunners, kill_runner_in
from app.backends.process.aftermath import read_diagnostics
from app.backends.process.between_jobs import BetweenJobs
from app.backends.process.downloads import RunnerDownloads
from app.backends.process.foreign import ForeignJobs
from app.backends.process.host_folder import HostFolder
from app.backends.process.housekeeping import Housekeeping
from app.backends.process.isolation import Isolation
from app.backends.process.job_folders import job_folders
from app.backends.process.launch import Launcher
from app.backends.process.layout import RUNNER, Layout
from app.backends.process.leases import holds_lease
from app.backends.process.problems import (
    leftover_problems,
    proxy_problems,
    root_problems,
    user_problems,
)
from app.backends.process.record import LaunchRecord
from app.backends.process.roots import Roots
from app.backends.process.runner import ManagedRunner
from app.backends.process.sampler import Measured, Sampler
from app.backends.process.user import JobUser
from app.backends.process.watch import Watch
from app.model.cache import KeptCache
from app.model.host import HostReport, Site
from app.model.instance import Adoptions, Instance, LaunchSpec, Phase, Release, RunnerLogs
from app.model.problem import CheckResult
from app.model.size import JobSize
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost

log = logging.getLogger(__name__)

_ORDERLY_EXITS = (0, 3, 4)


class ProcessBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._state = context.config.state_dir / "runners" / context.host
        self._runners: dict[str, ManagedRunner] = {}
        self._loaded = False
        self._isolation = Isolation()
        self._meter = Meter()
        self._foreign = ForeignJobs(context)
        self._adopted = AdoptedRunners()
        self._roots = Roots(context.config.state_dir, self._state, context.install_id)
        self._housekeeping = Housekeeping(context, self._runners.values, self._roots)
        self._between_jobs = BetweenJobs(self._runners.values, self._housekeeping.temporary)
        self._sampler = Sampler(context, self._working)
        self._watch = Watch(self._runners, context.changed)
        self._downloads = RunnerDownloads(context, self._layout)
        self._launcher = Launcher(context, self._downloads, self._watch.wake)
        context.spawn(self._watch.run(), "watch runners")
        context.spawn(self._sampler.run(), "measure jobs")
        context.spawn(self._housekeeping.run(), "tidy")
        context.spawn(self._between_jobs.run(), "clean up between jobs")
        with contextlib.suppress(OSError):  # The next call reports the error.
            self._load()

    async def aclose(self) -> None:
        await self._downloads.cache.aclose()
        await self._housekeeping.aclose()

    async def site(self) -> Site:
        with self._call():
            names = sorted(folder.name for folder in self._state.parent.glob("*/"))
            hosts = (n for n in names if n == self._context.host or not self._shares_state_with(n))
            return Site(self._roots.site_id, tuple(hosts))

    async def purge(self, successor: str | None) -> None:
        with self._call():
            if successor and self._shares_state_with(successor):
                return
            if self._runners:
                raise BackendError("it still has runners")
            await self._downloads.cache.aclose()
            await self._housekeeping.purge(self._layout, keep_root=successor is not None)
            if self._state.exists():
                shutil.rmtree(self._state)

    async def report(self) -> HostReport:
        with self._call():
            reading = await self._meter.read(job_folders(self._context.config))
            foreign = await self._foreign.count()
            if not self._runs_jobs:
                return HostReport(this_platform(), reading, foreign)
            (folder, users), leftovers = await self._usable(), self._housekeeping.leftovers
            package, config = folder.packages.current, self._context.config
            neighbours = [
                Layout.of(self._host.root, n, config.install_id) for n in config.neighbours
            ]
            survey = await folder.leases.survey(users, neighbours)
            blocked, rejected = await folder.upgrade.verdict(users, self._host.env)
            return HostReport(
                this_platform(),
                reading,
                foreign,
                runner_size=package.size if package else 0,
                preparing=None if package else folder.packages.status,
                blocked=blocked,
                rejected=rejected,
                problems=(
                    *leftover_problems(leftovers.mounts(), leftovers.errors()),
                    *proxy_problems(config.name, self._host, config.network, os.environ),
                    *user_problems(survey),
                    *root_problems(config, self._roots, folder.layout),
                    *self._downloads.cache.problems(),
                ),
                caches=folder.caches.store.keys,
                job_users=survey.usable,
                downloads=self._downloads.cache.report(),
            )

    async def prepare(self, release: Release) -> None:
        if not self._runs_jobs:
            return
        with self._call():
            folder, users = await self._usable()
            config = self._context.config
            await folder.packages.prepare(release, config.network, config.downloads.enabled)
            folder.upgrade.begin()
            await folder.upgrade.advance(users, self._host.env)
            await folder.upgrade.verdict(users, self._host.env)
            folder.restock()
            await folder.copies.ready()
            await folder.prune()

    async def start(self, spec: LaunchSpec) -> None:
        with self._call():
            if not re.fullmatch(r"\w[\w.-]*", spec.name, re.ASCII):
                raise BackendError(f"{spec.name!r} cannot name a runner's folder")
            folder, users = await self._usable()
            try:
                if spec.jit_config or spec.registration:
                    await self._start_new(spec, folder, users)
                else:
                    await self._restart(spec, folder, users)
            finally:
                self._watch.wake()

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        await super().resize(sizes)
        self._limit_runners()

    async def instances(self) -> list[Instance]:
        with self._call():
            # A runner that is being started may reuse the slot of an old runner that the scan still
            # sees.
            settled = [r for r in self._runners.values() if not r.turn.locked()]
            processes = await asyncio.to_thread(runner_processes) if settled else []
            for runner in self._runners.values():
                if runner in settled and not runner.turn.locked():
                    runner.observe(processes)
                    runner.reported = runner.phase
                else:
                    runner.refresh()
            self._sampler.notice_new_jobs()
            self._sampler.notice_kills()
            self._limit_runners()
            self._between_jobs.notice_ended_jobs()
            self._halt_displaced()
            self._downloads.notice_ended_jobs(self._runners.values())
            return self._downloads.cache.with_downloads(
                [r.instance for r in self._runners.values()]
            )

    async def logs(self, name: str) -> RunnerLogs:
        with self._call():
            if not (runner := self._runners.get(name)):
                return RunnerLogs()
            diagnostics = await read_diagnostics(runner.record)
            runner.refresh()
            return RunnerLogs(runner.exit_code, runner.transcript.text, diagnostics)

    async def stop(self, name: str) -> None:
        with self._call():
            if runner := self._runners.get(name):
                async with runner.turn:
                    await self._remove(runner)

    async def halt(self, name: str) -> None:
        with self._call():
            if runner := self._runners.get(name):
                async with runner.turn:
                    await runner.end()

    async def caches(self) -> list[KeptCache]:
        with self._call():
            kept = (await self._housekeeping.folder(self._layout)).caches.store.caches
            return [*kept, *self._downloads.cache.caches()]

    async def clear_caches(self, names: list[str]) -> None:
        with self._call():
            folder = await self._housekeeping.folder(self._layout)
            await self._downloads.cache.clear(names, folder.caches.store)

    async def try_downloads(self) -> CheckResult | None:
        with self._call():
            packages = (await self._housekeeping.folder(self._layout)).packages
            # A package without the preload is about to be replaced.
            package = packages.current
            return (
                await self._downloads.trial(package.folder) if package and package.preload else None
            )

    async def adopted(self) -> Adoptions:
        with self._call():
            adoptions = await self._adopted.look(self._host.runner_dirs, ours=self._layout.home)
            self._sampler.notice_new_jobs()
            return adoptions

    async def kill_adopted(self, folder: str) -> None:
        if all(one.folder != folder for one in (await self.adopted()).runners):
            raise BackendError(f"{folder} holds no adopted runner")
        with self._call():
            await asyncio.to_thread(kill_runner_in, Path(folder))

    async def _start_new(self, spec: LaunchSpec, folder: HostFolder, users: JobUsers) -> None:
        await self._housekeeping.wait_for_caches(spec.cache_key)
        await folder.upgrade.advance(users, self._host.env)
        async with folder.leases.take(users) as user:
            if users.are_leased:
                await self._checked_users(taken=user)
            if spec.name in self._runners:
                raise BackendError(f"there is a runner named {spec.name} already")
            record = folder.plan(spec, user)
            record.temporary = self._housekeeping.temporary.new_path()
            runner = self._runners[spec.name] = ManagedRunner(self._state / spec.name, record)
        async with runner.turn:
            runner.launching = True
            try:
                runner.save()
                await folder.set_up(record)
                if spec.registration:
                    await self._launcher.register(runner, spec, spec.registration)
                self._launcher.listen(runner, spec)
            except Exception:
                await self._remove(runner)
                raise
            finally:
                runner.launching = False
        self._housekeeping.look_after(folder, users)

    async def _restart(self, spec: LaunchSpec, folder: HostFolder, users: JobUsers) -> None:
        runner = self._runners.get(spec.name) or ManagedRunner(
            self._state / spec.name, self._presumed_record(spec.name)
        )
        record, temporary = runner.record, self._housekeeping.temporary
        if not record.slot.is_dir() and (moved := self._layout.persistent / spec.name).is_dir():
            record.slot = moved  # The operator has moved `root` with all that was in it.
        if not record.persistent or not record.slot.is_dir():
            raise BackendError(f"the folder of runner {spec.name} is gone")
        if runner.user not in users.members or record.owns_user != users.are_leased:
            raise BackendError(f"runner {spec.name} belongs to an earlier `run_as`; remove it")
        self._runners[spec.name] = runner
        async with runner.turn:
            runner.observe(await asyncio.to_thread(runner_processes))
            if runner.running:
                raise BackendError(f"runner {spec.name} is running already")
            if runner.exit_code not in _ORDERLY_EXITS:
                await runner.kill_all()  # A worker without its listener can report nothing.
            crashed = runner.exit_code not in (None, *_ORDERLY_EXITS)
            listened = runner.transcript.progress.listened
            await folder.renew_program(record, failed_to_start=crashed and not listened)
            if record.temporary:
                await temporary.remove(record.temporary, runner.user)
            record.temporary = temporary.new_path()
            record.layout.build()
            self._launcher.listen(runner, spec)

    async def _remove(self, runner: ManagedRunner) -> None:
        if self._runners.get(runner.name) is not runner:
            return  # Another call has already removed the runner.
        await runner.end()
        try:
            await runner.kill_all()
        except BackendError as error:
            log.warning("Cannot look for processes that runner %s left: %s", runner.name, error)
        record, folder = runner.record, await self._housekeeping.folder(runner.record.layout)
        if runner.transcript.crash:
            folder.trial.repeat()
        await self._downloads.learn_actions(runner)
        if finished_a_job(runner.instance):
            await folder.keep_caches(record)
        if record.temporary:
            await self._housekeeping.temporary.remove(record.temporary, runner.user)
        await folder.tear_down(record)
        if runner.cgroup:
            await runner.cgroup.remove()
        async with folder.leases.releasing(runner.user):
            runner.forget()
            del self._runners[runner.name]
        self._downloads.cache.forget(runner.name)
        self._watch.wake()
        await folder.evict()
        await folder.prune()
        self._housekeeping.wake()

    def _halt_displaced(self) -> None:
        """A listener whose folder has been moved or deleted would fail the next job it took."""

        async def halt(name: str) -> None:
            with contextlib.suppress(BackendError):  # The next look tries again.
                await self.halt(name)

        for runner in self._runners.values():
            is_idle = runner.phase is Phase.LISTENING and not runner.turn.locked()
            if is_idle and not os.path.lexists(runner.record.slot):
                self._context.spawn(halt(runner.name), f"halt {runner.name}")

    async def _usable(self) -> tuple[HostFolder, JobUsers]:
        if not self._runs_jobs:
            raise BackendError("set `run_as` or `trust_jobs` before this host starts runners")
        users = await self._checked_users()
        folder = await self._housekeeping.folder(self._layout)
        # First, since on a full disk nothing can be made until caches have given way.
        self._housekeeping.look_after(folder, users)
        folder.layout.build()
        self._roots.use(folder.layout)
        await self._downloads.open(folder.layout, self._runners.values())
        self._downloads.cache.keep_within(folder.unused_budget)
        return folder, users

    async def _checked_users(self, taken: JobUser | None = None) -> JobUsers:
        config = self._context.config
        neighbours = config.neighbours.values()
        users, problems = await self._isolation.check(config.secrets, self._host, neighbours, taken)
        if problems:
            raise BackendError(" ".join(f"{p.summary} {p.next_step}" for p in problems))
        return users

    def _limit_runners(self) -> None:
        for name, runner in self._runners.items():
            if runner.cgroup:
                runner.cgroup.limit(self._host.max_processes, self._context.sizes.get(name))

    def _working(self) -> Iterator[Measured]:
        for runner in self._runners.values():
            if runner.listener and (runner.phase is Phase.WORKING or runner.usage.worker):
                yield Measured(runner.listener, runner, runner.usage)
        yield from self._adopted.working()

    def _load(self) -> None:
        if self._loaded:
            return
        for files in filter(Path.is_dir, self._state.iterdir() if self._state.exists() else ()):
            runner = ManagedRunner.load(files, self._presumed_record(files.name))
            layout = runner.record.layout
            is_ours_now = layout == self._layout and not self._context.config.is_former
            if is_ours_now or not self._roots.is_anothers(layout):
                self._runners[files.name] = runner
        self._loaded = True
        self._watch.wake()

    def _shares_state_with(self, host: str) -> bool:
        """On macOS, two names that differ only in letter case lead to one folder."""
        with contextlib.suppress(FileNotFoundError):
            return self._state.samefile(self._state.with_name(host))
        return False

    def _presumed_record(self, name: str) -> LaunchRecord:
        folder = self._layout.persistent / name / RUNNER
        uid = folder.lstat().st_uid if os.path.lexists(folder) else os.geteuid()
        owns_user = holds_lease(self._layout, JobUser(uid))
        return LaunchRecord(slot=folder.parent, uid=uid, owns_user=owns_user)

    @contextlib.contextmanager
    def _call(self) -> Iterator[None]:
        """Every call begins knowing the recorded runners, and fails only with `BackendError`."""
        with contained("this machine's runners cannot be managed"):
            try:
                self._load()
                yield
            except OSError as error:
                where = f"{error.filename}: " if error.filename else ""
                raise BackendError(f"{where}{error.strerror or error}") from None

    @property
    def _host(self) -> ProcessHost:
        return cast("ProcessHost", self._context.config.host)

    @property
    def _runs_jobs(self) -> bool:
        return bool(self._host.run_as or self._host.trust_jobs)

    @property
    def _layout(self) -> Layout:
        return Layout.of(self._host.root, self._context.host, self._context.install_id)
