"""Removes every runner and all that this installation left on its hosts.

The daemon is run with no host in its settings, so it clears each host as one that was removed.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from app.backends.process.layout import Layout
from app.backends.process.roots import Roots
from app.clock import Clock
from app.daemon import running
from app.model.runner import Presence, Runner, State, Step, Wanted
from app.model.spec import Lifecycle
from app.model.units import counted
from app.scaler.controls import Controls
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.known import KnownHost, KnownHosts
from app.settings import Settings
from app.settings.layers import Layers
from app.settings.live import LiveSettings
from app.settings.secret_files import SecretFiles
from app.statedir import install_id
from app.status.wording import describe
from app.store.fleet import Fleet

INTERVAL = 0.2
TRIES = 3  # After this many failures in a row, a step is given up.
_LEFT_OUT = ("hosts", "pools", "alerts", "admission")


class _SettingsWithoutHosts(LiveSettings):
    def _load(self, may_be_empty: bool = True) -> Layers:
        layers = super()._load(may_be_empty)
        file, environment = (
            {name: value for name, value in tree.items() if name not in _LEFT_OUT}
            for tree in (layers.file, layers.environment)
        )
        file["stored_settings"] = environment["stored_settings"] = False
        return replace(layers, file=file, environment=environment, secret_files=SecretFiles())


async def clear_hosts(
    settings: Settings,
    path: Path,
    environ: dict[str, str],
    force: bool,
    tell: Callable[[str], None],
) -> list[str]:
    """Return a sentence for each thing that stays. With `force`, running jobs are ended."""
    known = KnownHosts(settings.state_dir)
    for name, host in settings.hosts.items():
        if all(each.key != (name, host.address) for each in known.hosts):
            known.remember(KnownHost.of(name, "", host))
    known.save()
    async with running(_SettingsWithoutHosts(path, environ), Clock()) as daemon:
        services = daemon.services
        removal, told = _Removal(services.fleet, services.hosts, services.controls), None
        while True:
            await asyncio.sleep(INTERVAL)
            await removal.ask_runners_to_go(force)
            await services.scaler.settled()
            if not (awaited := removal.awaited()):
                return list(removal.troubles())
            if awaited != told:
                tell(f"Waiting for {(told := awaited)}.")


def twins_folders(settings: Settings) -> list[Path]:
    """Return this installation's folders on this machine that another daemon has last used."""
    state_dir, ours, found = settings.state_dir, install_id(settings.state_dir), []
    known = ((each.name, each.host) for each in KnownHosts(state_dir).hosts)
    for name, host in (*settings.hosts.items(), *known):
        if host.runner_root and host.is_local:
            roots = Roots(state_dir, state_dir / "runners" / name, ours)
            present = Layout.of(host.runner_root, name, ours)
            found += [each.home for each in roots.all(present) if roots.is_anothers(each)]
    return found


class _Removal:
    def __init__(self, fleet: Fleet, hosts: Hosts, controls: Controls) -> None:
        self._hosts, self._controls = hosts, controls
        self._rows = fleet.runners
        # Failures from an earlier attempt are ignored, since those steps may work now.
        self._earlier = {
            (key, step): failure.count
            for key, row in self._rows.items()
            for step, failure in row.failures.items()
        }

    async def ask_runners_to_go(self, force: bool) -> None:
        for runner in self._remaining():
            is_asked = runner.wanted is Wanted.KILLED or (runner.leaving and not force)
            if not is_asked and runner.key in self._rows:
                await self._controls.remove_runner(runner.key, force)

    def awaited(self) -> str | None:
        """Describe what is still being removed, or return None once all that is left is stuck."""
        stuck = {runner.name for runner in self._remaining() if self._why_stuck(runner)}
        moving = [runner for runner in self._remaining() if runner.name not in stuck]
        if jobs := sum(runner.state is State.BUSY for runner in moving):
            return f"{counted(jobs, 'job')} to end"
        hosts = (each for each in self._hosts.former if not each.state.problem)
        is_working = moving or any(not stuck & host.instances.keys() for host in hosts)
        return "the runners and their folders to be removed" if is_working else None

    def troubles(self) -> Iterator[str]:
        for host in self._hosts.former:
            yield f"Host {host.config.name}: {host.state.problem or 'A runner is still there.'}"
        for runner in self._remaining():
            yield f"Runner {runner.name}: {self._why_stuck(runner)}{_way_out(runner)}"

    def _remaining(self) -> list[Runner]:
        ours = (runner for runner in self._rows.values() if runner.kind is not Lifecycle.ADOPTED)
        return [r for r in ours if not (r.cleaned and r.presence is Presence.ABSENT)]

    def _why_stuck(self, runner: Runner) -> str | None:
        for step, failure in runner.failures.items():
            if TRIES <= failure.count != self._earlier.get((runner.key, step)):
                return describe(failure.reason)
        has_job = runner.job_id and runner.job_ended_at is None and not runner.cleaned
        is_unhosted = self._hosts.all_answered and not self._hosts.monitor_of(runner)
        if has_job and is_unhosted and runner.wanted is not Wanted.KILLED:
            return "GitHub says that this runner has a job, but no reachable host has the runner."
        return None


def _way_out(runner: Runner) -> str:
    """Return advice for a runner that cannot be deregistered, perhaps as the App was deleted."""
    failure = runner.failures.get(Step.DEREGISTER)
    if not failure or failure.reason.code != Step.DEREGISTER.error_code:
        return ""
    if runner.cleaned:
        return " Only its registration is left. If the App is gone, remove it in GitHub's settings."
    return " If the App is gone, add --force."
