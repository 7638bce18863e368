"""Connects to an engine at the given address only, and turns every failure into `BackendError`."""

import asyncio
import contextlib
import errno
import grp
import os
import pwd
import ssl
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from aiodocker import Docker, DockerError

from app.backends.base import contained
from app.model.host import Platform
from app.model.spec import digest
from app.network import with_likely_cause
from app.scaler.hosts.backend import BackendError

QUICK = 10.0  # A query must be answered within this many seconds.
SLOW = 120.0  # Making or removing a container may take this many seconds.

# Later versions of the API drop fields that are read here, such as `Volumes` in `system/df`.
_NEWEST_API = (1, 51)
_UNREACHABLE = 900  # aiodocker gives this status to a failed connection.
_SNAPSHOTTER = ["driver-type", "io.containerd.snapshotter.v1"]
_ARCHITECTURES = {"amd64": "X64", "arm64": "ARM64", "arm": "ARM"}


@dataclass(frozen=True, slots=True)
class EngineFacts:
    id: str
    product: str
    platform: Platform
    cores: int
    memory_bytes: int
    data_dir: Path
    # If this is true, as it is by default since Docker 29, images are not under `data_dir`.
    images_in_containerd: bool
    # A rootless engine may lack the cgroup controllers for CPU shares and process limits.
    shares_cpus: bool = True
    limits_processes: bool = True

    @property
    def is_podman(self) -> bool:
        return self.product.startswith("Podman")


class Engine:
    def __init__(self, url: str, tls_dir: Path | None) -> None:
        self._url = url
        self._tls_dir = tls_dir
        self._client: Docker | None = None
        self._api_version: str | None = None
        self._facts: EngineFacts | None = None

    @contextlib.asynccontextmanager
    async def asking(self, seconds: float | None = QUICK) -> AsyncIterator[Docker]:
        with contained(f"{self._url} does not answer as Docker does"), self._explained():
            async with asyncio.timeout(seconds):
                self._client = self._client or Docker(self._address, self._connector())
                if self._api_version is None:
                    newest = (await self._client.version())["ApiVersion"].split(".")
                    self._api_version = "v{}.{}".format(*min((*map(int, newest),), _NEWEST_API))
                self._client.api_version = self._api_version
                yield self._client

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, path: str, seconds: float = QUICK, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make a raw request, for a part of the API that aiodocker lacks."""
        async with self.asking(seconds) as docker:
            url = f"{self._address}/{self._api_version}/{path}"
            async with docker.session.request(method, url, **options) as response:
                if not response.ok:
                    raise BackendError((await response.json())["message"])
                yield response

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise BackendError(f"the engine at {self._url} did not answer in time") from None
        except DockerError as error:
            if error.status == _UNREACHABLE:
                raise self._unreachable(error.__context__) from None
            raise BackendError(error.message.strip()) from None
        except aiohttp.ClientConnectionError as error:
            raise self._unreachable(error) from None
        except (aiohttp.ClientError, OSError) as error:
            raise BackendError(f"the engine at {self._url} cannot be used: {error}") from None

    def _unreachable(self, error: BaseException | None) -> BackendError:
        reason = with_likely_cause(str(getattr(error, "strerror", None) or error), error)
        if isinstance(error, OSError) and error.errno == errno.EACCES:
            reason += _missing_group(Path(self._url.removeprefix("unix://")))
        return BackendError(f"the engine at {self._url} is unreachable: {reason}")

    async def facts(self) -> EngineFacts:
        """Return the engine's facts. They are cached, because Podman is slow to answer."""
        if self._facts is None:
            async with self.asking() as docker:
                version, info = await docker.version(), await docker.system.info()
                name = version["Components"][0]["Name"].replace("Engine", "").strip() or "Docker"
                # Podman makes up a new ID for each answer.
                is_podman, place = name.startswith("Podman"), (info["Name"], info["DockerRootDir"])
                self._facts = EngineFacts(
                    id=digest(place if is_podman else info["ID"]),
                    product=f"{name} {version['Version']}",
                    platform=Platform(arch=_ARCHITECTURES.get(version["Arch"], version["Arch"])),
                    cores=info["NCPU"],
                    memory_bytes=info["MemTotal"],
                    data_dir=Path(info["DockerRootDir"]),
                    images_in_containerd=_SNAPSHOTTER in (info.get("DriverStatus") or []),
                    shares_cpus=bool(info.get("CPUShares")),
                    limits_processes=bool(info.get("PidsLimit")),
                )
        return self._facts

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            await self._client.connector.close()

    @property
    def _address(self) -> str:
        return "unix://localhost" if self._url.startswith("unix://") else self._url.rstrip("/")

    def _connector(self) -> aiohttp.BaseConnector:
        """Return a connector with no limit on connections, because each runner holds some open."""
        if self._url.startswith("unix://"):
            return aiohttp.UnixConnector(self._url.removeprefix("unix://"), limit=0)
        return aiohttp.TCPConnector(ssl=_tls(self._tls_dir), limit=0)


def _missing_group(socket: Path) -> str:
    """Return sentences to append to the error, if this process lacks the socket's group."""
    try:
        group, user = grp.getgrgid(socket.stat().st_gid), pwd.getpwuid(os.geteuid())
    except (OSError, KeyError):
        return ""
    if group.gr_name == "root" or group.gr_gid in (os.getegid(), *os.getgroups()):
        return ""
    restart = (
        "A user unit has the groups that its systemd manager started with, so reboot, or run "
        f"`sudo systemctl restart user@{user.pw_uid}`, which stops all of that user's units. "
        "In a terminal, log in again"
    )
    if group.gr_gid in os.getgrouplist(user.pw_name, user.pw_gid):
        return (
            f". {user.pw_name} is in the group {group.gr_name}, but this process is not. {restart}"
        )
    join = f"sudo usermod -aG {group.gr_name} {user.pw_name}"
    return f". The socket is for the group {group.gr_name}: run `{join}`. {restart}"


def _tls(folder: Path | None) -> ssl.SSLContext:
    if folder is None:
        return ssl.create_default_context()
    try:
        context = ssl.create_default_context(cafile=folder / "ca.pem")
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except OSError as error:
        raise BackendError(f"{folder} must hold ca.pem, cert.pem and key.pem: {error}") from None
    # Python 3.13 would otherwise demand extensions that a CA made by Docker's manual lacks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@contextlib.contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except DockerError as error:
        if error.status != 404:
            raise


async def engine_at(url: str, tls_dir: Path | None = None) -> str:
    """Return the name and version of the engine at `url`. Raise if no engine answers."""
    engine = Engine(url, tls_dir)
    try:
        return (await engine.facts()).product
    finally:
        await engine.close()
