"""Finds the problems of a process host that need a person, but do not stop launches."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from app.backends.process.accounts import job_users
from app.backends.process.environment import account_environment, home_mode
from app.backends.process.layout import Layout
from app.backends.process.leases import UserSurvey
from app.backends.process.roots import Roots, earlier_hooks_folder
from app.backends.process.user import JobUser
from app.model.problem import TWIN, Problem, note, warning
from app.network import Network
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import ProcessHost, Settings
from app.settings.inherited import withheld_proxies

SHOWN = 3


def leftover_problems(mounts: list[Path], errors: Mapping[Path, str]) -> Iterator[Problem]:
    if mounts:
        yield warning(
            "host",
            "left-mounted",
            f"A job left something mounted, so its folder was not removed: {_some(mounts)}.",
            f"Run `sudo umount {shlex.quote(str(mounts[-1]))}`. The folder is then removed.",
        )
    for path, cause in list(errors.items())[:1]:
        yield warning(
            "host",
            "not-removed",
            f"What a job left cannot be removed: {_some(list(errors))} ({cause}).",
            f"Run `sudo find {shlex.quote(str(path))} -xdev -delete`. "
            "Container jobs often leave files that belong to root.",
        )


def user_problems(survey: UserSurvey) -> Iterator[Problem]:
    for user, (trouble, next_step) in list(survey.troubles.items())[:SHOWN]:
        yield warning(
            "host", f"job-user:{user.uid}", f"The job user {user.name} {trouble}.", next_step
        )


def root_problems(config: HostConfig, roots: Roots, present: Layout) -> Iterator[Problem]:
    if roots.is_shared:
        yield replace(TWIN, detail=f"Both daemons use {present.home} on host {config.name}.")
    earlier = roots.earlier(present)
    for folder in filter(None, (earlier_hooks_folder(config, layout) for layout in earlier)):
        yield warning(
            "host",
            "earlier-hooks",
            f"Its `root` has moved, and the job hooks' earlier folder {folder} is still there.",
            "If you have hand-registered runners, run `stablehand hooks install`, and restart "
            "each of them while it is idle. Then delete that folder.",
        )


def proxy_problems(
    name: str, host: ProcessHost, network: Network, environ: Mapping[str, str]
) -> Iterator[Problem]:
    given = {variable.lower() for variable in host.env}
    withheld = [each for each in withheld_proxies(environ) if each.lower() not in given]
    if withheld and not network.proxy:
        line = ", ".join(f'{variable} = "http://USER:PASSWORD@HOST:PORT"' for variable in withheld)
        yield warning(
            "host",
            "proxy-withheld",
            f"The proxy in {withheld[0]} has a password, so runners are not given it.",
            f"To let jobs have it, add `env = {{ {line} }}` to [hosts.{name}], "
            "or name a file that holds its address in `network.proxy_file`.",
        )


def home_path_problems(name: str, settings: Settings) -> Iterator[Problem]:
    """Find tools on a local host's PATH that may look for their files in another HOME."""
    host = settings.hosts[name]
    if not isinstance(host, ProcessHost) or home_mode(host) == "account":
        return
    try:
        # A group's users have no tools of their own, but their PATH is the daemon's.
        owner = JobUser.daemon() if host.job_group else job_users(host).members[0]
    except BackendError:  # The host reports this error itself.
        return
    account, pools = account_environment(owner), settings.pools.values()
    envs = [account | host.env | p.env for p in pools if name in settings.hosts_of(p)]
    paths = (env["PATH"] for env in envs if env["HOME"] == owner.home)
    linked = tuple(link.path for link in host.links)
    linked += (".cargo",) if host.job_group and ".rustup" in linked else ()
    if entries := unlinked_entries(":".join(paths), owner.home, linked):
        tops = {PurePath(entry).relative_to(owner.home).parts[0] for entry in entries}
        tops |= {".rustup"} if ".cargo" in tops else set()
        if host.job_group:  # Cargo writes to its own folder, which a link would make read-only.
            tops = {f"~{owner.name}/{top}" for top in tops - {".cargo"}}
        links = ", ".join(f'"{link}"' for link in sorted({*tops, *host.home_links}))
        otherwise = "" if host.job_group else ', or `home = "account"`'
        yield note(
            f"host {name}",
            "path-in-home",
            f"PATH has {', '.join(entries)}, but each job has a HOME other than {owner.home}.",
            f"If jobs use them, set `home_links = [{links}]` in [hosts.{name}]{otherwise}.",
            detail="Tools such as rustup and pyenv look for their files in HOME.",
        )


def unlinked_entries(path: str, home: str, links: tuple[str, ...]) -> list[str]:
    """Return the entries of a PATH that lie under `home`, outside the folders that are linked."""
    linked = [PurePath(home, PurePath(link).parts[0]) for link in links]
    return [
        entry
        for entry in dict.fromkeys(path.split(":"))
        if home != "/" and PurePath(home) in PurePath(entry).parents
        if not any(map(PurePath(entry).is_relative_to, linked))
    ]


def _some(paths: list[Path]) -> str:
    more = f" and {len(paths) - SHOWN} more" if len(paths) > SHOWN else ""
    return ", ".join(ascii(str(path)) for path in paths[:SHOWN]) + more
