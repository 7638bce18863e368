"""`stablehand demo` runs a daemon against the simulated GitHub."""

from typing import Annotated

import typer

from app.cli.common import Failure


def demo(
    length: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="End after this long, with a summary."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default any free port.")] = 0,
) -> None:
    """Try Stablehand against a simulated GitHub. It leaves nothing behind."""
    import asyncio

    from app.cli.serve import stop_signal
    from app.demo import run_demo
    from app.settings.quantities import parse_duration

    try:
        seconds = None if length is None else parse_duration(length)
    except ValueError as error:
        raise Failure(f"--for: {error}") from None

    async def run() -> int:
        return await run_demo(seconds, port, stop_signal())

    if unserved := asyncio.run(run()):
        raise Failure(f"{unserved} of the jobs that a pool serves got no runner.")
