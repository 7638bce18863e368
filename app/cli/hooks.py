"""`stablehand hooks`: admission control for hand-registered runners. The daemon may be down."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    from app.job_hooks.policy import AdmissionLimits
    from app.job_hooks.runners import HookPaths
    from app.settings import Settings

commands = typer.Typer(
    help="Throttle hand-registered runners with job hooks.", no_args_is_help=True
)

_NO_RUNNERS = "No runner folders: name some, or set a process host's `runner_dirs`."

RunnerDirs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="RUNNER_DIR",
        help="Runner folders. By default those that `runner_dirs` names.",
        exists=True,
        file_okay=False,
        resolve_path=True,
    ),
]


@commands.command()
def install(ctx: typer.Context, runner_dirs: RunnerDirs = None) -> None:
    """Add the hooks to each runner's .env. A hook that it already has keeps running."""
    settings, machine, paths = _this_machine(ctx)
    chosen = _chosen(runner_dirs, machine, paths)
    _publish(ctx, settings, machine, paths)
    say(_describe(asyncio.run(machine.limits(paths))))
    _report(asyncio.run(machine.install(paths, chosen)), _installed)


@commands.command()
def uninstall(ctx: typer.Context, runner_dirs: RunnerDirs = None) -> None:
    """Put each runner's .env back as it was."""
    _, machine, paths = _this_machine(ctx)
    changes = asyncio.run(machine.uninstall(_chosen(runner_dirs, machine, paths)))
    _report(changes, lambda change: "removed" if change.changed else "not installed")


@commands.command()
def status(ctx: typer.Context, runner_dirs: RunnerDirs = None, as_json: JsonOption = False) -> None:
    """Show which runners have the hooks or need a restart."""
    _, machine, paths = _this_machine(ctx)
    limits = asyncio.run(machine.limits(paths))
    found = asyncio.run(machine.statuses(paths, _folders(runner_dirs, machine, paths)))
    if as_json:
        show_json({"limits": limits and asdict(limits), "runners": [asdict(x) for x in found]})
        return
    say(_describe(limits), "")
    show_table(
        ["runner", "hooks", "note"],
        ([x.folder, "installed" if x.installed else "not installed", x.note] for x in found),
        empty=_NO_RUNNERS,
    )


def _this_machine(ctx: typer.Context) -> tuple["Settings", "MachineHooks", "HookPaths"]:
    from app.job_hooks.machine import MachineHooks
    from app.job_hooks.runners import HookPaths

    settings = load_settings(ctx)
    return settings, MachineHooks(), HookPaths.of(settings)


def _folders(given: list[Path] | None, machine: "MachineHooks", paths: "HookPaths") -> list[str]:
    named = list(dict.fromkeys(map(str, given or ())))
    return named or asyncio.run(machine.configured_runners(paths))


def _chosen(given: list[Path] | None, machine: "MachineHooks", paths: "HookPaths") -> list[str]:
    if chosen := _folders(given, machine, paths):
        return chosen
    raise Failure(_NO_RUNNERS)


def _installed(change: "HookChange") -> str:
    if change.is_managed:
        return "started by Stablehand, which gives it the hooks"
    order = f", before your {' and '.join(change.own_hooks)}" if change.own_hooks else ""
    return ("installed" if change.changed else "already installed") + order


def _report(changes: list["HookChange"], outcome: Callable[["HookChange"], str]) -> None:
    for change in changes:
        restart = "; restart this runner when it is idle" if change.needs_restart else ""
        text = f"unchanged. {change.error}" if change.error else outcome(change) + restart
        say(f"{change.folder}: {text}")
    if failures := sum(change.error is not None for change in changes):
        raise Failure(f"{failures} of {len(changes)} could not be changed.")


def _publish(
    ctx: typer.Context, settings: "Settings", machine: "MachineHooks", paths: "HookPaths"
) -> None:
    from app.job_hooks.files import AdmissionError
    from app.job_hooks.machine import HookFiles, as_owner_of
    from app.job_hooks.policy import settings_files

    # A running daemon knows the limits better: its environment may not be ours.
    if asyncio.run(machine.limits(paths)) and _daemon_answers(ctx):
        return
    try:
        with as_owner_of(settings.state_dir):
            settings = _with_stored(ctx, settings)
            is_on = settings.admission.mode != "off"
            files = HookFiles(is_on, settings_files(settings), create=True)
            asyncio.run(machine.publish(paths, files))
    except AdmissionError as error:
        raise Failure(str(error)) from None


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
