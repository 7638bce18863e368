"""`stablehand hooks` manages the job hooks of hand-registered runners. It needs no daemon."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common import (
    Api,
    Failure,
    JsonOption,
    load_layers,
    load_settings,
    say,
    show_json,
    show_table,
)

if TYPE_CHECKING:
    from app.job_hooks.machine import HookChange, MachineHooks
    from app.job_hooks.runners import HookPaths
    from app.planner.hook_queue import AdmissionLimits
    from app.settings import Settings

commands = typer.Typer(
    help="Throttle hand-registered runners with job hooks.", no_args_is_help=True
)

_NO_RUNNERS = "No runner folders: name some, or set a process host's `runner_dirs`."

RunnerDirs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="RUNNER_DIR", help="Runner folders. By default those that `runner_dirs` names."
    ),
]
HostOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Act on this host's machine, and find RUNNER_DIR there."),
]


@dataclass(frozen=True)
class MachineVisit:
    machine: str  # This is the SSH destination, or empty for the local machine.
    hooks: "MachineHooks"
    paths: "HookPaths"
    folders: list[str]

    def at(self, text: str) -> str:
        return f"{self.machine}: {text}" if self.machine else text


@commands.command()
def install(ctx: typer.Context, runner_dirs: RunnerDirs = None, host: HostOption = None) -> None:
    """Add the hooks to each runner's .env. A hook that it already has keeps running."""

    async def change(visit: MachineVisit) -> list["HookChange"]:
        await _publish(ctx, visit)
        say(visit.at(_describe(await visit.hooks.limits(visit.paths))))
        return await visit.hooks.install(visit.paths, visit.folders)

    _change(ctx, runner_dirs, host, change, _installed)


@commands.command()
def uninstall(ctx: typer.Context, runner_dirs: RunnerDirs = None, host: HostOption = None) -> None:
    """Put each runner's .env back as it was."""
    _change(
        ctx,
        runner_dirs,
        host,
        lambda visit: visit.hooks.uninstall(visit.folders),
        lambda change: "removed" if change.changed else "not installed",
    )


@commands.command()
def status(
    ctx: typer.Context,
    runner_dirs: RunnerDirs = None,
    host: HostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which runners have the hooks or need a restart."""
    limits: list[Any] = []
    runners: list[dict[str, Any]] = []
    rows = []

    async def look(visit: MachineVisit) -> None:
        found = await visit.hooks.limits(visit.paths)
        limits.append(found and asdict(found))
        if not as_json:
            say(visit.at(_describe(found)))
        for x in await visit.hooks.statuses(visit.paths, visit.folders):
            runners.append({**asdict(x), "ssh": visit.machine or None})
            rows.append([visit.at(x.folder), "not " * (not x.installed) + "installed", x.note])

    troubles = asyncio.run(visit_machines(load_settings(ctx), runner_dirs, host, look))
    if as_json:
        show_json({"limits": next(iter(limits), None), "runners": runners})
    elif limits:
        say("")
        show_table(["runner", "hooks", "note"], rows, empty=_NO_RUNNERS)
    if troubles:
        raise Failure(" ".join(troubles))


def _change(
    ctx: typer.Context,
    given: list[Path] | None,
    host: str | None,
    change: Callable[[MachineVisit], Awaitable[list["HookChange"]]],
    outcome: Callable[["HookChange"], str],
) -> None:
    changes = []

    async def apply(visit: MachineVisit) -> None:
        for each in await change(visit) if visit.folders else ():
            say(visit.at(f"{each.folder}: {outcome_of(each, outcome(each))}"))
            changes.append(each)

    troubles = asyncio.run(visit_machines(load_settings(ctx), given, host, apply))
    if failures := sum(each.error is not None for each in changes):
        troubles.append(f"{failures} of {len(changes)} runners could not be changed.")
    if troubles or not changes:
        raise Failure(" ".join(troubles) or _NO_RUNNERS)


def outcome_of(change: "HookChange", success: str) -> str:
    if change.error:
        return f"unchanged. {change.error}"
    restart = "; restart this runner when it is idle" if change.needs_restart else ""
    later = f", and only then delete {' and '.join(change.still_needs)}"
    return success + restart + (later if change.still_needs else "")


async def visit_machines(
    settings: "Settings",
    given: list[Path] | None,
    host: str | None,
    act: Callable[[MachineVisit], Awaitable[None]],
) -> list[str]:
    """Call `act` for each machine, and return the errors. One failure does not stop the rest."""
    from app.backends.ssh.connection import connect
    from app.backends.ssh.failures import SshError
    from app.job_hooks.machine import MachineHooks
    from app.job_hooks.runners import HookPaths
    from app.scaler.hosts.backend import BackendError

    troubles = []
    for machine in _machines(settings, given, host):
        named = [str(path) if machine else _existing(path) for path in given or ()]
        visit = MachineVisit(machine, MachineHooks(), HookPaths.of(settings, machine), [])
        try:
            async with AsyncExitStack() as stack:
                if machine:
                    agent = await stack.enter_async_context(connect(settings.hosts_on(machine)[0]))
                    agent.require_our_edition()
                    visit = replace(visit, hooks=agent.stub(MachineHooks))
                folders = named or await visit.hooks.configured_runners(visit.paths)
                await act(replace(visit, folders=list(dict.fromkeys(folders))))
        except SshError as error:
            troubles.append(f"{error} {error.fix}")
        except BackendError as error:
            troubles.append(visit.at(str(error)))
    return troubles


def _machines(settings: "Settings", given: list[Path] | None, host: str | None) -> list[str]:
    from app.job_hooks.reach import hooked_machines
    from app.settings.hosts import THIS_MACHINE

    known = {n: h.ssh or THIS_MACHINE for n, h in settings.hosts.items() if h.runs_job_hooks}
    if host and host not in known:
        raise Failure(f"no process host is named {host!r} (known: {', '.join(known) or 'none'}).")
    return [known[host]] if host else [THIS_MACHINE] if given else hooked_machines(settings)


def _existing(folder: Path) -> str:
    if not folder.is_dir():
        raise typer.BadParameter(f"{folder} is not a folder on this machine.")
    return str(folder.resolve())


def _installed(change: "HookChange") -> str:
    if change.is_managed:
        return "started by Stablehand, which gives it the hooks"
    order = f", before your {' and '.join(change.own_hooks)}" if change.own_hooks else ""
    return ("installed" if change.changed else "already installed") + order


async def _publish(ctx: typer.Context, visit: MachineVisit) -> None:
    from app.job_hooks.machine import HookFiles, as_owner_of
    from app.job_hooks.policy import settings_files
    from app.planner.hook_queue import AdmissionLimits

    # A running daemon's limits are left alone, since its environment may differ from this shell's.
    has_limits = await visit.hooks.limits(visit.paths) is not None
    if has_limits and await asyncio.to_thread(_daemon_answers, ctx):
        return
    settings, cores = load_settings(ctx), await visit.hooks.cores()
    with as_owner_of(settings.state_dir):
        settings = _with_stored(ctx, settings)
        limits = AdmissionLimits.of(settings, visit.machine, cores)
        files = HookFiles(limits.mode != "off", settings_files(settings, limits), create=True)
        await visit.hooks.publish(visit.paths, files)


def _daemon_answers(ctx: typer.Context) -> bool:
    try:
        return bool(Api(ctx, timeout=5).get("/settings"))
    except Failure:
        return False


def _with_stored(ctx: typer.Context, settings: "Settings") -> "Settings":
    from app.settings.conflicts import with_valid
    from app.store.admission import stored_limits

    return with_valid(load_layers(ctx), stored_limits(settings.state_dir))[0].resolve()


def _describe(limits: "AdmissionLimits | None") -> str:
    from app.model.units import counted, duration_text

    if limits is None:
        return "The hooks have no limits to read yet, so they would hold no job."
    if limits.mode == "off":
        return "Admission control is off. Set `admission.mode` to observe or enforce to use it."
    jobs = counted(limits.most_jobs or limits.limit, "job")
    jobs += " at once" if limits.most_jobs else " at once, or as many as fit by size"
    if limits.mode == "observe":
        return f"Admission control only observes. Its limit would be {jobs}."
    wait = duration_text(limits.max_wait)
    return f"Admission control enforces {jobs}, and holds a job for {wait} at most."
