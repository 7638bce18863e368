"""Registers every command, in the order in which `--help` lists them, and their shared options."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import (
    agent,
    alerts,
    backup,
    caches,
    config,
    demo,
    doctor,
    history,
    hooks,
    hosts,
    runners,
    serve,
    service,
    settings,
    status,
    uninstall,
    usage,
    webhooks,
    whatif,
)

cli = typer.Typer(
    help="Keeps self-hosted GitHub Actions runners matched to the jobs that wait for them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        from app.version import running

        print(f"stablehand {running()}")
        raise typer.Exit


@cli.callback()
def _options(
    ctx: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="STABLEHAND_CONFIG",
            metavar="FILE",
            help="The config file. By default stablehand.toml in the platform's config folder.",
        ),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    ctx.obj = config


cli.command()(serve.serve)
cli.command()(demo.demo)
cli.command("open")(status.open_page)
cli.command()(status.status)
cli.command()(status.why)
cli.command()(doctor.doctor)
cli.command("try")(doctor.try_now)
cli.add_typer(alerts.commands, name="alerts")
cli.add_typer(settings.commands, name="settings")
cli.add_typer(config.commands, name="config")
cli.add_typer(runners.commands, name="runners")
cli.add_typer(hosts.commands, name="hosts")
cli.add_typer(caches.commands, name="caches")
cli.add_typer(hooks.commands, name="hooks")
cli.add_typer(webhooks.commands, name="webhooks")
cli.add_typer(history.commands, name="history")
cli.command()(whatif.whatif)
cli.command()(usage.usage)
cli.command()(backup.backup)
cli.command()(backup.restore)
cli.add_typer(service.commands, name="service")
cli.command()(uninstall.uninstall)
cli.command()(agent.agent)
