"""What needs a person on a process host, though launches go on."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from app.backends.process.environment import account_environment, home_mode
from app.backends.process.user import JobUser
from app.model.host import Notice
from app.network import Network
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost, Settings
from app.settings.inherited import withheld_proxies

SHOWN = 3


def leftover_notices(mounts: list[Path], errors: Mapping[Path, str]) -> Iterator[Notice]:
    if mounts:
        yield Notice(
            "left-mounted",
            f"A job left something mounted, so its folder was not removed: {_some(mounts)}.",
            f"Run `sudo umount {shlex.quote(str(mounts[-1]))}`. The folder is then removed.",
        )
    for path, error in list(errors.items())[:1]:
        yield Notice(
            "not-removed",
            f"What a job left cannot be removed: {_some(list(errors))} ({error}).",
            f"Run `sudo find {shlex.quote(str(path))} -xdev -delete`. "
            "Container jobs often leave files that belong to root.",
        )


def proxy_notices(
    name: str, host: ProcessHost, network: Network, environ: Mapping[str, str]
) -> Iterator[Notice]:
    given = {variable.lower() for variable in host.env}
    withheld = [each for each in withheld_proxies(environ) if each.lower() not in given]
    if withheld and not network.proxy:
        line = ", ".join(f'{variable} = "http://USER:PASSWORD@HOST:PORT"' for variable in withheld)
        yield Notice(
            "proxy-withheld",
            f"The proxy in {withheld[0]} has a password, so runners are not given it.",
            f"To let jobs have it, add `env = {{ {line} }}` to [hosts.{name}], "
            "or name a file that holds its address in `network.proxy_file`.",
        )


def home_path_notices(name: str, settings: Settings) -> Iterator[Notice]:
    """For a host on this machine: tools on PATH that may look for their files in another HOME."""
    host = settings.hosts[name]
    if not isinstance(host, ProcessHost) or home_mode(host) == "account":
        return
    try:
        account = account_environment(JobUser.of(host))
    except BackendError:  # the host says so itself
        return
    home, pools = account["HOME"], settings.pools.values()
    envs = [account | host.env | p.env for p in pools if name in settings.hosts_of(p)]
    paths = (env["PATH"] for env in envs if env["HOME"] == home)
    if entries := unlinked_entries(":".join(paths), home, host.home_links):
        tops = {PurePath(entry).relative_to(home).parts[0] for entry in entries}
        tops |= {".rustup"} if ".cargo" in tops else set()
        links = ", ".join(f'"{link}"' for link in sorted({*tops, *host.home_links}))
        yield Notice(
            "path-in-home",
            f"PATH has {', '.join(entries)}, but each job has a HOME other than {home}. "
            "Tools such as rustup and pyenv look for their files there.",
            f"If jobs use them, set `home_links = [{links}]` in [hosts.{name}], "
            'or `home = "account"`.',
        )


def unlinked_entries(path: str, home: str, links: tuple[str, ...]) -> list[str]:
    """The entries of a PATH that lie under `home`, outside the folders that are linked."""
    linked = [PurePath(home, PurePath(link).parts[0]) for link in links]
    return [
        entry
        for entry in dict.fromkeys(path.split(":"))
        if home != "/" and PurePath(home) in PurePath(entry).parents
        if not any(map(PurePath(entry).is_relative_to, linked))
    ]


def fork_notices(settings: Settings) -> Iterator[tuple[str, Notice]]:
    """By host: a pool that runs forks' code where it can reach other jobs."""
    served = [
        (pool_name, pool.allow_forks, name, host)
        for pool_name, pool in settings.pools.items()
        for name in settings.hosts_of(pool)
        if isinstance(host := settings.hosts[name], ProcessHost)
    ]
    for pool, forks, name, host in served:
        others = {
            other
            for other, _, _, theirs in served
            if other != pool and (theirs.machine, theirs.run_as) == (host.machine, host.run_as)
        }
        if forks and settings.pools[pool].persistent:
            yield name, _forks_persist(pool, name)
        if not forks or (host.run_as and not others):
            continue
        whose = (
            f"{host.run_as}, who also runs the jobs of pool {', '.join(sorted(others))}"
            if host.run_as
            else "Stablehand's own user (`trust_jobs`), who can change all that it runs"
        )
        summary = f"Pool {pool} allows forks, and on host {name} their code runs as {whose}."
        fix = (
            f"Give pool {pool} a Docker host, or a process host with a `run_as` user of its own, "
            "and name that host alone in its `hosts`."
        )
        yield name, Notice(f"forks-share-user:{pool}", summary, fix)


def _forks_persist(pool: str, host: str) -> Notice:
    return Notice(
        f"forks-persist:{pool}",
        f"Pool {pool} allows forks, and its runners on host {host} are persistent, so a fork's "
        "job can read what earlier jobs left, and change what later ones run.",
        f'Serve forks from a pool with `lifecycle = "ephemeral"`, and take `allow_forks` out of '
        f"[pools.{pool}].",
    )


def _some(paths: list[Path]) -> str:
    more = f" and {len(paths) - SHOWN} more" if len(paths) > SHOWN else ""
    return ", ".join(ascii(str(path)) for path in paths[:SHOWN]) + more
