"""Keeping each host on the runner version that GitHub lists, well inside its 30 days."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from app.backends.base import BackendError, Release
from app.github.errors import GitHubError
from app.model.directory import RUNNER_PERMISSION, Installation, Repo, RepoDirectory
from app.model.host import Platform
from app.scaler.hosts import Link
from app.scaler.parts import Parts
from app.settings import ProcessHost, Settings

REFRESH_INTERVAL = 6 * 3600.0
LOST_INTERVAL = 5.0
_SYSTEMS = {"Linux": "linux", "macOS": "osx"}


class Packages:
    def __init__(self, parts: Parts) -> None:
        self.problems: dict[str, str] = {}  # by host
        self._parts = parts
        self._fetched: dict[Link, tuple[float, str | None]] = {}  # when, and for which image
        self._attempts: Counter[str] = Counter()

    def expire(self, link: Link) -> None:
        self._fetched.pop(link, None)

    def keep_fresh(self) -> None:
        directory, links = self._parts.demand.repos.directory, self._parts.hosts.links
        self.problems = {host: text for host, text in self.problems.items() if host in links}
        for link in links.values():
            usable = link.state.heartbeat_at is not None and not link.state.problem
            if usable and self._is_due(link) and any(_owners(link.name, link.settings, directory)):
                doing = f"Fetching the runner for host {link.name}"
                self._parts.chores.start(("package", link.name), doing, partial(self.refresh, link))

    def _is_due(self, link: Link) -> bool:
        if link not in self._fetched:
            return True
        fetched_at, image = self._fetched[link]
        # A host that is preparing after a fetch has since lost its package or image.
        interval = LOST_INTERVAL if link.state.report.preparing else REFRESH_INTERVAL
        return image != _image(link) or self._parts.clock.monotonic() >= fetched_at + interval

    async def refresh(self, link: Link) -> None:
        image = _image(link)
        try:
            await link.backend.prepare(await self._release(link))
        except (BackendError, GitHubError) as error:
            self._attempts[link.name] += 1
            self.problems[link.name] = f"The runner for host {link.name} was not fetched: {error}"
            raise
        self.problems.pop(link.name, None)
        self._fetched[link] = self._parts.clock.monotonic(), image
        await link.report_now()

    async def _release(self, link: Link) -> Release:
        owners = list(_owners(link.name, link.settings, self._parts.demand.repos.directory))
        if not owners:
            raise BackendError("The App may not manage runners for any repo that this host serves.")
        # Each retry asks another, so that one failing repo does not stop a whole host.
        owner = owners[self._attempts[link.name] % len(owners)]
        platform = link.state.report.platform
        for listed in await self._parts.github.runner_downloads(owner):
            version = re.search(r"\d+\.\d+\.\d+", listed.filename)
            if version and (listed.os, listed.architecture) == _spelled(platform):
                token = listed.temp_download_token
                return Release(
                    version[0], platform, listed.download_url, listed.sha256_checksum, token
                )
        raise BackendError(f"GitHub lists no runner for {platform.os} on {platform.arch}.")


def _image(link: Link) -> str | None:
    return None if isinstance(link.host, ProcessHost) else link.host.image


def _spelled(platform: Platform) -> tuple[str | None, str]:
    return _SYSTEMS.get(platform.os), platform.arch.lower()


def _owners(
    host: str, settings: Settings, directory: RepoDirectory
) -> Iterator[Repo | Installation]:
    """Where the App may ask for the list of downloads on this host's behalf."""
    for pool in settings.pools.values():
        for repo in directory.repos.values() if host in settings.hosts_of(pool) else ():
            installation = directory.installation_of(repo)
            if installation is None or installation.suspended or repo.archived:
                continue
            if pool.serves(repo.name) and installation.may(RUNNER_PERMISSION[pool.scope], "read"):
                yield repo if pool.scope == "repo" else installation
