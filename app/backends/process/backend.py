"""The process backend: puts runners' folders, processes and records together."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext, BaseBackend, contained
from app.backends.machine import Meter, runner_processes, this_platform
from app.backends.process.adoption import kill_runner_in, read_folders
from app.backends.process.download import LISTENER
from app.backends.process.environment import enforced, inherited
from app.backends.process.foreign import ForeignJobs
from app.backends.process.isolation import Isolation
from app.backends.process.layout import Layout
from app.backends.process.runner import LaunchRecord, ManagedRunner
from app.backends.process.site import Site
from app.backends.process.tools import CACHE
from app.backends.process.user import JobUser
from app.backends.process.watch import Watch
from app.model.host import HostReport
from app.model.instance import Adoptions, Instance, LaunchSpec, Registration, Release
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost

log = logging.getLogger(__name__)

REGISTRATION_TIMEOUT = 120
TIDY_INTERVAL = 3600
_ORDERLY_EXITS = (0, 3, 4)


class ProcessBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._state = context.config.state_dir / "runners" / context.host
        self._runners: dict[str, ManagedRunner] = {}
        self._loaded = False
        self._sites: dict[Layout, Site] = {}  # several, if `root` changes while runners live
        self._opening = asyncio.Lock()
        self._isolation = Isolation()
        self._meter = Meter()
        self._foreign = ForeignJobs(context)
        self._watch = Watch(self._runners, context.changed)
        context.spawn(self._watch.run(), "watch runners")
        context.spawn(self._keep_tidy(), "tidy")
        with contextlib.suppress(OSError):  # the next call will say so
            self._load()

    async def aclose(self) -> None:
        for site in self._sites.values():
            with contextlib.suppress(OSError):
                await site.copies.clear()

    async def report(self) -> HostReport:
        with self._speaking():
            packages = (await self._usable_site()).packages if self._runs_jobs else None
            package = packages.current if packages else None
            return HostReport(
                platform=this_platform(),
                reading=await self._meter.read(self._host.root),
                foreign_jobs=await self._foreign.count(),
                runner_size=package.size if package else 0,
                preparing=packages.status if packages and not package else None,
            )

    async def prepare(self, release: Release) -> None:
        if not self._runs_jobs:
            return
        with self._speaking():
            site = await self._usable_site()
            await site.packages.prepare(release)
            await site.stage(JobUser.of(self._host))
            await site.copies.ready()
            await site.prune()

    async def start(self, spec: LaunchSpec) -> None:
        with self._speaking():
            if not re.fullmatch(r"\w[\w.-]*", spec.name, re.ASCII):
                raise BackendError(f"{spec.name!r} cannot name a runner's folder")
            site = await self._usable_site()
            try:
                if spec.jit_config or spec.registration:
                    await self._start_new(spec, site)
                else:
                    await self._restart(spec, site)
            finally:
                self._watch.wake()

    async def instances(self) -> list[Instance]:
        with self._speaking():
            # One that is being started may have the slot of a runner that the scan still sees.
            settled = [r for r in self._runners.values() if not r.turn.locked()]
            processes = await asyncio.to_thread(runner_processes) if settled else []
            for runner in self._runners.values():
                if runner in settled and not runner.turn.locked():
                    runner.observe(processes)
                else:
                    runner.refresh()
            return [runner.instance for runner in self._runners.values()]

    async def stop(self, name: str) -> None:
        with self._speaking():
            if runner := self._runners.get(name):
                async with runner.turn:
                    await self._remove(runner)

    async def halt(self, name: str) -> None:
        with self._speaking():
            if runner := self._runners.get(name):
                async with runner.turn:
                    await runner.end()

    async def adopted(self) -> Adoptions:
        with self._speaking():
            found, problems = await asyncio.to_thread(read_folders, self._host.runner_dirs)
            processes = await asyncio.to_thread(runner_processes) if found else []
            seen = {(str(process.folder), process.is_worker) for process in processes}
            runners = (
                replace(
                    one, listening=(one.folder, False) in seen, working=(one.folder, True) in seen
                )
                for one in found
                if not Path(one.folder).is_relative_to(self._layout.home)
            )
            return Adoptions(tuple(runners), tuple(problems))

    async def kill_adopted(self, folder: str) -> None:
        if all(one.folder != folder for one in (await self.adopted()).runners):
            raise BackendError(f"{folder} holds no adopted runner")
        with self._speaking():
            await asyncio.to_thread(kill_runner_in, Path(folder))

    async def _start_new(self, spec: LaunchSpec, site: Site) -> None:
        if spec.name in self._runners:
            raise BackendError(f"there is a runner named {spec.name} already")
        record = site.plan(spec, JobUser.of(self._host), self._host.tool_cache_size > 0)
        runner = self._runners[spec.name] = ManagedRunner(self._state / spec.name, record)
        async with runner.turn:
            runner.launching = True
            try:
                runner.save()
                await site.furnish(record, runner.persistent)
                if spec.registration:
                    await self._register(runner, spec, spec.registration)
                self._listen(runner, spec)
            except Exception:
                await self._remove(runner)
                raise
            finally:
                runner.launching = False
        await site.stage(runner.user)

    async def _restart(self, spec: LaunchSpec, site: Site) -> None:
        runner = self._runners.get(spec.name) or ManagedRunner(
            self._state / spec.name, self._presumed_record(spec.name)
        )
        if not runner.persistent or not runner.record.box.is_dir():
            raise BackendError(f"the folder of runner {spec.name} is gone")
        if runner.user != JobUser.of(self._host):
            raise BackendError(f"runner {spec.name} belongs to an earlier `run_as`; remove it")
        self._runners[spec.name] = runner
        async with runner.turn:
            runner.observe(await asyncio.to_thread(runner_processes))
            if runner.running:
                raise BackendError(f"runner {spec.name} is running already")
            if runner.exit_code not in _ORDERLY_EXITS:
                await runner.kill_all()  # a worker without its listener can report nothing
            runner.layout.build(self._context.hooks_dir)
            self._listen(runner, spec)

    async def _register(
        self, runner: ManagedRunner, spec: LaunchSpec, registration: Registration
    ) -> None:
        command = [str(runner.folder / "config.sh"), "--unattended", "--replace"]
        command += ["--url", registration.url, "--name", spec.name]
        command += ["--no-default-labels", "--labels", ",".join(registration.labels)]
        command += ["--runnergroup", registration.group] if registration.group else []
        token = {"ACTIONS_RUNNER_INPUT_TOKEN": registration.token}
        runner.launch(command, self._environment(runner, spec) | token, self._watch.wake)
        if not await runner.ends_within(REGISTRATION_TIMEOUT):
            await runner.kill_all()
            raise BackendError(f"config.sh did not finish in {REGISTRATION_TIMEOUT} seconds")
        if runner.exit_code != 0:
            last_words = runner.last_lines.replace(registration.token, "***").splitlines()[-3:]
            raise BackendError(f"config.sh failed: {'; '.join(last_words)}")

    def _listen(self, runner: ManagedRunner, spec: LaunchSpec) -> None:
        jit = {"ACTIONS_RUNNER_INPUT_JITCONFIG": spec.jit_config} if spec.jit_config else {}
        command = [str(runner.folder / LISTENER), "run"]
        runner.launch(command, self._environment(runner, spec) | jit, self._watch.wake)

    def _environment(self, runner: ManagedRunner, spec: LaunchSpec) -> dict[str, str]:
        environment = inherited(os.environ, runner.user.account)
        if runner.record.tools and "AGENT_TOOLSDIRECTORY" not in spec.env:
            environment["RUNNER_TOOL_CACHE"] = str(runner.record.tools / CACHE)
        return environment | dict(spec.env) | enforced(runner.layout.hooks)

    async def _remove(self, runner: ManagedRunner) -> None:
        if self._runners.get(runner.name) is not runner:
            return  # another call got there first
        await runner.end()
        try:
            await runner.kill_all()
        except BackendError as error:
            log.warning("Cannot look for processes that runner %s left: %s", runner.name, error)
        site = await self._site(runner.layout)
        await site.vacate(runner.record, self._host.tool_cache_size)
        runner.forget()
        del self._runners[runner.name]
        self._watch.wake()
        await site.prune()

    async def _keep_tidy(self) -> None:
        while True:
            try:
                if self._runs_jobs:
                    with self._speaking():
                        site = await self._usable_site()
                        await site.stage(JobUser.of(self._host))
                        await site.tidy()
            except BackendError as error:
                log.debug("Cannot tidy host %s: %s", self._context.host, error)
            await asyncio.sleep(TIDY_INTERVAL)

    async def _usable_site(self) -> Site:
        if not self._runs_jobs:
            raise BackendError("set `run_as` or `trust_jobs` before this host starts runners")
        await self._isolation.demand(self._context.config.secrets, self._host)
        self._layout.build(self._context.hooks_dir)
        return await self._site(self._layout)

    async def _site(self, layout: Layout) -> Site:
        async with self._opening:
            if layout not in self._sites:
                site = Site(layout, self._records, self._context)
                await asyncio.to_thread(site.packages.load)
                self._sites[layout] = site
            return self._sites[layout]

    def _load(self) -> None:
        if self._loaded:
            return
        self._state.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
        for files in filter(Path.is_dir, self._state.iterdir()):
            self._runners[files.name] = ManagedRunner.load(files, self._presumed_record(files.name))
        self._loaded = True
        self._watch.wake()

    def _presumed_record(self, name: str) -> LaunchRecord:
        box = self._layout.persistent / name
        contents = [entry.lstat().st_uid for entry in box.glob("*")]
        return LaunchRecord(box=box, uid=contents[0] if contents else os.geteuid())

    def _records(self) -> list[LaunchRecord]:
        return [runner.record for runner in self._runners.values()]

    @contextlib.contextmanager
    def _speaking(self) -> Iterator[None]:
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
