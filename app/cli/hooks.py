"""`stablehand hooks`: admission control for hand-registered runners. The daemon may be down."""

import contextlib
import os
from collections.abc import Callable, Iterator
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
    from app.job_hooks.folder import Folder
    from app.job_hooks.policy import AdmissionLimits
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
    from app.job_hooks import runners

    settings = load_settings(ctx)
    chosen = _chosen(runner_dirs, settings)
    shared = _publish(ctx, settings)
    listeners = runners.listeners()

    def add(runner: Path) -> str:
        listener = listeners.get(runner)
        if runners.is_managed(runner, settings):
            return "started by Stablehand, which gives it the hooks"
        inherited = runners.environment_of(listener)
        with _as_owner_of(runner):
            changed = runners.install(runner, shared, inherited)
        found = runners.status(runner, shared, listener)
        outcome = "installed" if changed else "already installed"
        if found.own_hooks:
            outcome += f", before your {' and '.join(found.own_hooks)}"
        return outcome + _restart_note(found.needs_restart or (changed and listener is not None))

    say(_describe(shared.limits()))
    _apply(add, chosen)


@commands.command()
def uninstall(ctx: typer.Context, runner_dirs: RunnerDirs = None) -> None:
    """Put each runner's .env back as it was."""
    from app.job_hooks import runners

    listeners = runners.listeners()

    def remove(runner: Path) -> str:
        with _as_owner_of(runner):
            changed = runners.uninstall(runner)
        return "removed" + _restart_note(runner in listeners) if changed else "not installed"

    _apply(remove, _chosen(runner_dirs, load_settings(ctx)))


@commands.command()
def status(ctx: typer.Context, runner_dirs: RunnerDirs = None, as_json: JsonOption = False) -> None:
    """Show which runners have the hooks or need a restart."""
    from app.job_hooks import runners
    from app.job_hooks.folder import Folder

    settings = load_settings(ctx)
    shared = Folder.of(settings)
    limits = shared.limits() if shared else None
    found = runners.statuses(runner_dirs or runners.configured_runners(settings), settings)
    if as_json:
        show_json({"limits": limits and asdict(limits), "runners": [asdict(x) for x in found]})
        return
    say(_describe(limits), "")
    show_table(
        ["runner", "hooks", "note"],
        ([x.folder, "installed" if x.installed else "not installed", x.note] for x in found),
        empty=_NO_RUNNERS,
    )


def _chosen(given: list[Path] | None, settings: "Settings") -> list[Path]:
    from app.job_hooks.runners import configured_runners

    if chosen := given or configured_runners(settings):
        return list(dict.fromkeys(chosen))
    raise Failure(_NO_RUNNERS)


def _apply(change: Callable[[Path], str], runners: list[Path]) -> None:
    """One runner's trouble does not keep the others from being changed."""
    from app.job_hooks.files import AdmissionError, explain

    failures = 0
    for runner in runners:
        try:
            say(f"{runner}: {change(runner)}")
        except (OSError, AdmissionError) as error:
            say(f"{runner}: unchanged. {explain(error)}")
            failures += 1
    if failures:
        raise Failure(f"{failures} of {len(runners)} could not be changed.")


def _publish(ctx: typer.Context, settings: "Settings") -> "Folder":
    from app.job_hooks.files import AdmissionError
    from app.job_hooks.folder import NO_FOLDER, Folder
    from app.job_hooks.policy import settings_files

    shared = Folder.of(settings)
    if shared is None:
        raise Failure(NO_FOLDER)
    # A running daemon knows the limits better: its environment may not be ours.
    if not (shared.limits() and _daemon_answers(ctx)):
        try:
            with _as_owner_of(settings.state_dir):
                settings = _with_stored(ctx, settings)
                shared.publish(settings_files(settings), settings.admission.mode != "off")
        except AdmissionError as error:
            raise Failure(str(error)) from None
    return shared


def _daemon_answers(ctx: typer.Context) -> bool:
    try:
        return bool(Api(ctx, timeout=5).get("/settings"))
    except Failure:
        return False


def _with_stored(ctx: typer.Context, settings: "Settings") -> "Settings":
    from app.settings.conflicts import with_valid
    from app.store.admission import stored_limits

    return with_valid(load_layers(ctx), stored_limits(settings.state_dir))[0].resolve()


@contextlib.contextmanager
def _as_owner_of(path: Path) -> Iterator[None]:
    """Under sudo, files keep their owners, and a link that a job planted gains nothing."""
    if os.geteuid() != 0 or not path.exists():
        yield
        return
    owner, group = path.stat(), os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


def _restart_note(needed: bool) -> str:
    return "; restart this runner when it is idle" if needed else ""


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
