"""`stablehand uninstall` undoes what this installation did, on every host."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Api, Failure, NotRunning, config_path, config_served_in, say
from app.cli.hooks import MachineVisit, outcome_of, visit_machines
from app.cli.service import installed_services

if TYPE_CHECKING:
    from app.settings import Host, Settings

STOP_TIMEOUT = 60


def uninstall(
    ctx: typer.Context,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="End running jobs, and do not wait for them.")
    ] = False,
) -> None:
    """Remove the service, the job hooks, and every runner, folder and volume, on every host."""
    from app.settings.live import LiveSettings
    from app.uninstall import clear_hosts

    # This command prints its own progress, so the log is silenced.
    logging.getLogger().addHandler(logging.NullHandler())
    path = config_path(ctx)
    settings, services = LiveSettings(path, os.environ).current, installed_services(path)
    has_run = (settings.state_dir / "install-id").exists()
    if has_run:
        _refuse_if_anothers(settings.state_dir, path)
        _refuse_if_twinned(ctx, settings)
    steps = [
        *(f"Stop and remove the service {service.path}." for service in services),
        *([] if services or not _is_running(settings) else ["Stop the daemon."]),
        *_steps_for_hooks(settings),
        *(_steps_for_hosts(settings, force) if has_run else ()),
    ]
    if not steps:
        # A machine that could not be reached may still have hooks, so try again and report it.
        _raise_if_any(_remove_hooks(settings))
        say(f"Nothing is installed for the config file {path}.")
        return
    say("This will:", *(f"  {step}" for step in steps))
    if not yes:
        typer.confirm("Go on?", abort=True)
    for service in services:
        service.remove()
    _stop_daemon(ctx, settings)
    troubles = _remove_hooks(settings)
    if has_run:
        troubles += asyncio.run(clear_hosts(settings, path, dict(os.environ), force, _tell))
    _raise_if_any(troubles)
    say("", "Stablehand is uninstalled. These are left for you to delete:")
    say(*(f"  {each}" for each in _left_for_a_person(settings, str(path))))


def _refuse_if_anothers(state_dir: Path, config: Path) -> None:
    if state_dir.stat().st_uid != os.geteuid():
        raise Failure(f"{state_dir} is another user's; run this as the daemon's user.")
    served = config_served_in(state_dir)
    if served and served != config.resolve() and served.exists():
        raise Failure(f"the daemon in {state_dir} has another config file; add --config {served}.")


def _refuse_if_twinned(ctx: typer.Context, settings: "Settings") -> None:
    """Refuse if another daemon has this installation's id, as a restored backup does.

    The copy has the first daemon's runners on record, and would deregister them.
    """
    from app.model.problem import TWIN
    from app.uninstall import twins_folders

    problems = []
    with suppress(Failure):
        problems = Api(ctx, settings=settings).get("/problems")["problems"]
    if any(problem["key"] == TWIN.key for problem in problems):
        raise Failure(
            "a twin daemon has this installation's id, and its runners would be removed too. "
            "See `stablehand status`."
        )
    for folder in twins_folders(settings):
        raise Failure(
            f"{folder} was last used by a twin, which is another daemon with this installation's "
            "id, and its runners would go too. If that daemon is gone, delete the link `site` in "
            "that folder, and run this again."
        )


def _raise_if_any(troubles: list[str]) -> None:
    if troubles:
        say("", "These are left:", *(f"  {trouble}" for trouble in troubles))
        raise Failure("not everything was removed. Correct the errors above, and run this again.")


def _tell(progress: str) -> None:
    print(progress, flush=True)


def _steps_for_hooks(settings: "Settings") -> list[str]:
    steps = []

    async def look(visit: MachineVisit) -> None:
        for folder in await visit.hooks.hooked_runners(visit.paths):
            steps.append(visit.at(f"Take the job hooks out of the runner in {folder}."))

    asyncio.run(visit_machines(settings, None, None, look))
    return steps


def _steps_for_hosts(settings: "Settings", force: bool) -> list[str]:
    from app.scaler.hosts.known import KnownHosts

    hosts = [*settings.hosts.items()]
    hosts += [(each.name, each.host) for each in KnownHosts(settings.state_dir).hosts]
    return [
        "End the running jobs." if force else "Wait for the running jobs to end.",
        "Deregister and remove every runner that Stablehand started, with its workspace.",
        *dict.fromkeys(f"On host {name}, remove {_belongings(host)}." for name, host in hosts),
    ]


def _belongings(host: "Host") -> str:
    agent = f", and the agent's state on {host.ssh}" if host.ssh else ""
    return f"{host.belongings}{agent}"


def _is_running(settings: "Settings") -> bool:
    from app.statedir import is_claimed

    return is_claimed(settings.state_dir)


def _stop_daemon(ctx: typer.Context, settings: "Settings") -> None:
    try:
        Api(ctx, settings=settings).post("/stop")
    except NotRunning:
        pass
    except Failure as error:
        raise Failure(f"stop the daemon yourself, and run this again. {error}") from None
    deadline = time.monotonic() + STOP_TIMEOUT
    while _is_running(settings):
        if time.monotonic() > deadline:
            raise Failure("the daemon does not stop, or is restarted. Stop it, and run this again.")
        time.sleep(0.05)


def _remove_hooks(settings: "Settings") -> list[str]:
    troubles = []

    async def remove(visit: MachineVisit) -> None:
        changes = await visit.hooks.uninstall(await visit.hooks.hooked_runners(visit.paths))
        for each in changes:
            line = visit.at(f"{each.folder}: {outcome_of(each, 'the hooks are removed')}")
            troubles.append(line) if each.error else say(line)
        if not any(each.error for each in changes):
            needed = [folder for each in changes for folder in each.still_needs]
            await visit.hooks.remove_folder(visit.paths, needed)

    unreached = asyncio.run(visit_machines(settings, None, None, remove))
    return [*unreached, *troubles]


def _left_for_a_person(settings: "Settings", config: str) -> list[str]:
    hosts = settings.hosts.values()
    groups = {(host.job_group, host.ssh or "this machine") for host in hosts if host.job_group}
    machines = sorted({host.ssh for host in settings.hosts.values() if host.ssh})
    return [
        f"The config file {config}.",
        f"{settings.state_dir}, which holds the history and may hold the App's key.",
        *(
            f"On {machine}, the group {group}, its users and their rule in /etc/sudoers.d."
            for group, machine in sorted(groups)
        ),
        f"The program itself{''.join(f', also on {machine}' for machine in machines)}.",
        "The App, in its settings on GitHub.",
    ]
