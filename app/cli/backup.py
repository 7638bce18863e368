"""`stablehand backup` and `restore` keep an installation in one file. Neither needs a daemon."""

import os
from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import Failure, config_path, named_config, say
from app.model.units import counted, size_text


def backup(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where the zip archive goes.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Save the config, its secrets and the state in one file. The daemon may keep running."""
    from zipfile import is_zipfile

    from app.cli.common import database_of
    from app.cli.history import check_free
    from app.cli.restoring import named_files
    from app.settings.live import LiveSettings
    from app.store import archive

    path = config_path(ctx)
    live = LiveSettings(path, os.environ)  # A config or key that cannot be loaded is not saved.
    if path.exists() and not (live.layers.file or live.layers.environment):
        raise Failure(f"the config file {path} holds no settings.")
    settings, database = live.current, database_of(ctx)
    sources = {archive.CONFIG: path, **named_files(settings)}
    sources = {name: source for name, source in sources.items() if source.is_file()}
    sources[archive.INSTALL_ID] = settings.state_dir / "install-id"
    if file.resolve() in {source.resolve() for source in sources.values()}:
        raise Failure(f"{file} is one of the files to be saved; name another.")
    check_free(file, database, force)
    if file.resolve().is_relative_to(settings.state_dir) and file.exists() and not is_zipfile(file):
        raise Failure(f"{file} is part of the daemon's state; name another.")
    if file.exists() and not file.is_file():
        raise Failure(f"{file} is not a regular file; name another.")
    if not file.parent.is_dir():
        raise Failure(f"the folder {file.parent} does not exist.")
    try:
        archive.write(file, settings.state_dir, sources)
    except OSError as error:
        raise Failure(f"{file} was not written: {error}") from None
    say(f"Wrote {size_text(file.stat().st_size)} to {file}. It holds secrets, so keep it private.")
    if live.layers.environment:
        say("Settings that STABLEHAND_* variables give are not saved. Set them for `restore` too.")


def restore(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The archive that `backup` wrote.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace the database, and files that differ.")
    ] = False,
    keep_config: Annotated[
        bool, typer.Option("--keep-config", help="Keep and use the config file that is here.")
    ] = False,
    anywhere: Annotated[
        bool, typer.Option("--anywhere", help="Write files wherever the config names them.")
    ] = False,
) -> None:
    """Put a backup in place, on this machine or a new one. The daemon must be stopped."""
    from app.cli import restoring
    from app.store import archive

    path = config_path(ctx) if keep_config else named_config(ctx)
    if not file.is_file():
        raise Failure(f"there is no file {file}.")
    with archive.opened(file) as saved:
        plan = restoring.plan_for(saved, path, keep_config)
        if plan.elsewhere and not anywhere:
            raise Failure(
                f"the backup would write to {_listed(plan.elsewhere)}, which may belong to "
                "another program. If you expect that, add --anywhere."
            )
        if plan.replaced and not force:
            raise Failure(f"this would replace {_listed(plan.replaced)}. To do so, add --force.")
        restoring.carry_out(plan, saved, file)
    say(f"Restored {counted(len(plan.writes), 'file')}.")
    say(f"The config is {path}, and the state is in {plan.state_dir}.")
    for key in plan.unnamed:
        say(f"The settings here have no {key}, so that file stays in the backup.")
    say("Make sure that the old daemon is stopped. Then run `stablehand serve`, or its service.")


def _listed(paths: list[Path]) -> str:
    return ", ".join(map(str, paths))
