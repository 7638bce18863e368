"""What a person can ask for. Only they can override the gate, and nothing here ends a job."""

from collections.abc import Callable
from typing import Literal

from app.backends.base import BackendError
from app.github.errors import GitHubError
from app.model.decision import Decision
from app.model.directory import Target
from app.model.runner import Kind, Runner, State
from app.planner.by_hand import launch_by_hand, served_targets
from app.planner.result import Wait
from app.planner.snapshot import Snapshot
from app.scaler.audit import Auditor
from app.scaler.errors import Refused, Unknown
from app.scaler.launcher import Launcher
from app.scaler.package import Packages
from app.scaler.parts import Parts
from app.scaler.remover import Remover
from app.settings.layers import did_you_mean
from app.status.wording import explain

POLL_INTERVAL = 0.1


class Controls:
    def __init__(
        self,
        parts: Parts,
        launcher: Launcher,
        packages: Packages,
        auditor: Auditor,
        snapshot: Callable[[], Snapshot],
    ) -> None:
        self._parts = parts
        self._launcher = launcher
        self._packages = packages
        self._auditor = auditor
        self._snapshot = snapshot

    async def add_runner(
        self, pool: str, target_name: str, host: str | None = None, force: bool = False
    ) -> Runner:
        self._check_pool(pool)
        if host is not None:
            self._check_host(host)
        target = self._parts.demand.repos.directory.target_named(target_name.strip())
        if target is None:
            raise Unknown(f"The App is not installed on {target_name}.")
        return await self._add(pool, target, host, force)

    async def try_launch(self, pool: str) -> str:
        """Start one real runner, wait until it listens, and remove it."""
        self._check_pool(pool)
        targets = served_targets(pool, self._snapshot(), self._parts.settings.current)
        target = next(targets, None)
        if target is None:
            raise Refused(f"Pool {pool} may serve no repo that the App is installed on.")
        began = self._parts.clock.monotonic()
        runner = await self._add(pool, target, None, force=False)
        await self._until_past(runner, State.REGISTERING, State.STARTING)
        took = self._parts.clock.monotonic() - began
        if runner.key in self._parts.fleet.runners:
            self._parts.fleet.update(runner.key, leaving=True)
        await self._save()
        return f"Runner {runner.name} was listening on {runner.host} after {took:.1f} s."

    async def _add(self, pool: str, target: Target, host: str | None, force: bool) -> Runner:
        while True:
            self._check_pool(pool)  # the settings can change during a download
            settings = self._parts.settings.current
            launch = launch_by_hand(pool, target, host, force, self._snapshot(), settings)
            if isinstance(launch, Wait):
                raise Refused(explain(launch.reason))
            link = self._parts.hosts.links[launch.host]
            if not link.state.report.preparing:
                break
            try:
                await self._packages.refresh(link)
            except (BackendError, GitHubError) as error:
                raise Refused(str(error)) from None
            if link.state.report.preparing:
                raise Refused(f"Host {link.name} is not ready: {link.state.report.preparing}")
        runner = self._launcher.begin(launch, settings, by_hand=True)
        await self._until_past(runner, State.REGISTERING)
        return self._parts.fleet.runners.get(runner.key, runner)

    async def _until_past(self, runner: Runner, *states: State) -> None:
        runners = self._parts.fleet.runners
        while runner.key in runners and runners[runner.key].state in states:
            await self._parts.clock.sleep(POLL_INTERVAL)
        if failure := self._launcher.failures.get(runner.name):
            raise Refused(failure)

    async def remove_runner(self, key: str) -> str:
        runner = self._runner(key)
        if runner.kind is Kind.ADOPTED:
            return await self._deregister_adopted(runner)
        self._parts.fleet.update(runner.key, leaving=True)
        self._parts.note("retire", runner, "It was asked to go.", by_hand=True)
        await self._save()
        when = "once its job ends" if runner.state is State.BUSY else "now"
        return f"Runner {runner.name} is being removed {when}."

    async def _deregister_adopted(self, runner: Runner) -> str:
        if runner.state is State.BUSY:
            raise Refused(f"Runner {runner.name} is running a job. Ask again when that has ended.")
        try:
            await Remover(self._parts).deregister(runner)
        except GitHubError as error:
            raise Refused(str(error)) from None
        self._auditor.hurry(runner.target)
        self._parts.note("retire", runner, "It was deregistered.", by_hand=True)
        await self._save()
        return (
            f"Runner {runner.name} is deregistered, and will stop by itself. "
            f"Its folder and service in {runner.folder} are yours to delete."
        )

    async def drain_runner(self, key: str) -> str:
        runner = self._own_runner(key, "stop")
        if runner.kind is Kind.EPHEMERAL:
            return await self.remove_runner(runner.key)
        self._parts.fleet.update(runner.key, draining=True)
        self._parts.note("drain", runner, "It takes no more jobs.", by_hand=True)
        await self._save()
        return f"Runner {runner.name} stops listening once it has no job, and keeps its caches."

    async def resume_runner(self, key: str) -> str:
        runner = self._own_runner(key, "start")
        if runner.leaving:
            raise Refused(f"Runner {runner.name} is being removed. Add another instead.")
        if runner.state is State.UNREGISTERED:
            raise Refused(f"Runner {runner.name} is no longer registered. Add another instead.")
        self._parts.fleet.update(runner.key, draining=False)
        self._parts.note("resume", runner, "It takes jobs again.", by_hand=True)
        await self._save()
        return f"Runner {runner.name} takes jobs again."

    async def drain_host(self, name: str) -> str:
        return await self._set_drained(name, "drain", "takes no new runners. Running jobs go on")

    async def resume_host(self, name: str) -> str:
        return await self._set_drained(name, "resume", "takes runners again")

    async def _set_drained(self, name: str, verb: Literal["drain", "resume"], effect: str) -> str:
        self._check_host(name)
        await self._parts.store.set_drained(name, verb == "drain")
        drained = self._parts.hosts.drained
        (drained.add if verb == "drain" else drained.discard)(name)
        sentence = f"Host {name} {effect}."
        now = self._parts.clock.now()
        self._parts.fleet.note(Decision(now, verb, None, name, None, sentence, by_hand=True))
        await self._save()
        return sentence

    async def _save(self) -> None:
        self._parts.wake.set()
        await self._parts.fleet.flush()

    def _check_pool(self, name: str) -> None:
        pools = self._parts.settings.current.pools
        if name not in pools:
            raise Unknown(f"There is no pool {name}{did_you_mean(name, pools) or '.'}")

    def _check_host(self, name: str) -> None:
        hosts = self._parts.settings.current.hosts
        if name not in hosts:
            raise Unknown(f"There is no host {name}{did_you_mean(name, hosts) or '.'}")

    def _runner(self, key: str) -> Runner:
        present = [r for r in self._parts.fleet.runners.values() if r.state is not State.GONE]
        found = [r for r in present if r.key == key] or [r for r in present if r.name == key]
        if not found:
            raise Unknown(f"There is no runner {key}.")
        if len(found) > 1:
            raise Refused(f"That name is not unique. Use {', '.join(r.key for r in found)}.")
        return found[0]

    def _own_runner(self, key: str, verb: str) -> Runner:
        runner = self._runner(key)
        if runner.kind is Kind.ADOPTED:
            raise Refused(
                f"Runner {runner.name} belongs to its own service: run `./svc.sh {verb}` in "
                f"{runner.folder}."
            )
        return runner
