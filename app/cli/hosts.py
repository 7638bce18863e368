"""`stablehand hosts` lists and manages the places where runners run."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from app.cli import machines, users
from app.cli.common import (
    Api,
    Failure,
    JsonOption,
    lists_by_default,
    say,
    segment,
    show_json,
    show_table,
)
from app.model.units import counted, size_text

commands = typer.Typer(
    help="List, drain, resume and forget hosts, try another machine, and make users for jobs."
)

WAIT_INTERVAL = 0.5

HostArgument = Annotated[
    str, typer.Argument(metavar="HOST", help="The host's name in the config file.")
]


@commands.command("list")
def list_hosts(ctx: typer.Context, as_json: JsonOption = False) -> None:
    """Show each host's load, and what keeps it from starting more runners."""
    reply = Api(ctx).get("/hosts")
    if as_json:
        show_json(reply)
        return
    show_hosts(reply["hosts"])
    for failing in reply["failing"]:
        say("", f"Launches of {failing['pool']} fail at {failing['where']}: {failing['error']}")
        say(*(f"  {line}" for line in failing["output"].splitlines()))


lists_by_default(commands, list_hosts)
commands.command()(machines.check)
commands.command()(users.users)


@commands.command()
def drain(
    ctx: typer.Context,
    host: HostArgument,
    wait: Annotated[
        bool, typer.Option("--wait", help="Return only once no job runs there.")
    ] = False,
) -> None:
    """Start nothing more on a host. Its running jobs finish."""
    api, said = Api(ctx), None
    say(api.post(f"/hosts/{segment(host)}/drain")["message"])
    while wait and (awaited := _awaited_on(api, host)):
        if awaited != said:
            say(f"Waiting for {(said := awaited)}.")
            print(end="", flush=True)
        time.sleep(WAIT_INTERVAL)
    if wait:
        say(f"No job runs on {host}.")


def _awaited_on(api: Api, name: str) -> str | None:
    """Describe what a drain still waits for, or return None if the host is empty.

    An idle runner that Stablehand started counts, since it can take a job until it is stopped.
    """
    host = next((each for each in api.get("/hosts")["hosts"] if each["name"] == name), None)
    if host is None or not host["drained"]:
        raise Failure(f"host {name} has been resumed or removed meanwhile.")
    if not host["lists_runners"]:
        return f"{name} to answer, since it cannot tell whether its jobs have ended"
    here = [runner for runner in api.get("/runners")["runners"] if runner["host"] == name]
    if jobs := sum(runner["state"] == "busy" for runner in here):
        return counted(jobs, "job")
    ours = (runner["state"] for runner in here if runner["kind"] != "adopted")
    stopping = sum(state in ("registering", "starting", "idle", "retiring") for state in ours)
    return f"{counted(stopping, 'runner')} to stop" if stopping else None


@commands.command()
def resume(ctx: typer.Context, host: HostArgument) -> None:
    """Use a drained host again."""
    say(Api(ctx).post(f"/hosts/{segment(host)}/resume")["message"])


@commands.command()
def forget(ctx: typer.Context, host: HostArgument) -> None:
    """Stop trying to clean up a host that has left the settings and is gone for good."""
    say(Api(ctx).post(f"/hosts/{segment(host)}/forget")["message"])


def show_hosts(hosts: Sequence[dict[str, Any]]) -> None:
    columns = (
        "host",
        "backend",
        "state",
        "jobs",
        "cpus",
        "memory",
        "runners",
        "load",
        "pressure",
        "free disk",
    )
    show_table(columns, map(_row, hosts), "No host is configured.")
    for host in hosts:
        reasons = dict.fromkeys(filter(None, host["refusals"] or [host["detail"]]))
        say(*(f"{host['name']}: {reason}" for reason in reasons if host["state"] != "ready"))


def _row(host: dict[str, Any]) -> tuple[object, ...]:
    reading = host["reading"]
    load, disk = reading["load"], reading["free_disk"]
    jobs = f"{host['jobs']}/{host['ceiling']}" if host["ceiling_is_hard"] else host["jobs"]
    cpus, memory = host["total_cpus"], host["total_memory_bytes"]
    return (
        host["name"],
        host["backend"],
        host["state"],
        f"{jobs}, {host['held']} held" if host["held"] else jobs,
        cpus and f"{round(host['cpus'], 1):g}/{round(cpus, 1):g}",
        memory and f"{size_text(host['memory_bytes'])}/{size_text(memory)}",
        f"{host['runners']}/{host['max_runners']}",
        "unmeasured" if load is None else f"{load:.1f}",
        reading["pressure"] or "unmeasured",
        "unmeasured" if disk is None else size_text(disk),
    )
