"""Remembers every host on which this installation may have left runners or files.

That includes hosts that are no longer in the settings. The list has a file of its own, so that it
outlives a damaged database, as the runners do.
"""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError, field_serializer

from app.files import write_atomically
from app.model.host import Site
from app.settings import Host
from app.settings.tree import Name

log = logging.getLogger(__name__)

FILE_NAME = "hosts.json"
# This caps the earlier hosts that one site can report. Each gets a connection, and the agent that
# reports them is not trusted.
MOST_AT_A_SITE = 16

# These settings suffice to reach a host and let its jobs finish. None can hold a secret.
_REMEMBERED = {
    *("backend", "ssh", "ssh_config_file", "agent_command", "root", "url", "tls_dir"),
    *("kubeconfig", "context", "namespace", "driver", "softnet"),
    *("ceiling", "max_processes", "start_timeout", "finish_timeout"),
}


class HostKey(NamedTuple):
    name: str
    address: object


class KnownHost(BaseModel, frozen=True):
    name: Name
    site: str  # This is the id of the host's `Site`, or empty until the host has reported it.
    host: Host

    @classmethod
    def of(cls, name: str, site: str, host: Host) -> "KnownHost":
        return cls.model_validate({"name": name, "site": site, "host": _remembered_of(host)})

    @field_serializer("host")
    def _as_written(self, host: Host) -> dict[str, Any]:
        return _remembered_of(host)

    @property
    def key(self) -> HostKey:
        return HostKey(self.name, self.host.address)

    def replaces(self, earlier: "KnownHost") -> bool:
        """Return whether `earlier` is this same host, perhaps under another address."""
        is_alike = (self.name, self.host.backend) == (earlier.name, earlier.host.backend)
        is_same_site = bool(self.site) and earlier.site in ("", self.site)
        return self.key == earlier.key or (is_alike and is_same_site)


_STORED = TypeAdapter(list[KnownHost])


class KnownHosts:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self.hosts: list[KnownHost] = []
        try:
            self.hosts = _STORED.validate_python(json.loads(self._path.read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            log.warning("%s cannot be read, and is written anew: %s", self._path, error)
        self._saved = self.hosts

    def remember(self, new: KnownHost) -> None:
        if new not in self.hosts:
            self.hosts = [*(each for each in self.hosts if not new.replaces(each)), new]

    def remember_others(self, site: Site, way_there: Host) -> None:
        """Remember the hosts that left files at a site, if they are not yet in the list."""
        for name in site.hosts[:MOST_AT_A_SITE]:
            with suppress(ValidationError):
                found = KnownHost.of(name, site.id, way_there)
                if not any(map(found.replaces, self.hosts)):
                    self.remember(found)

    def forget(self, key: HostKey) -> None:
        self.hosts = [each for each in self.hosts if each.key != key]

    def former(self, configured: Mapping[str, Host], sites: Mapping[str, str]) -> list[KnownHost]:
        """Return the hosts to wind down. `sites` has the site ids reported so far, by host name.

        A host's earlier address may lead to the same machine as its present address. The earlier
        address is therefore left alone until the present one has reported its site, at which point
        `remember` drops the earlier one if the sites are the same.
        """

        def has_left(known: KnownHost) -> bool:
            present = configured.get(known.name)
            if present is None or present.backend != known.host.backend:
                return True
            return present.address != known.host.address and bool(sites.get(known.name))

        return list(filter(has_left, self.hosts))

    def save(self) -> None:
        """Write the list if it has changed. After an OSError, the next call tries again."""
        if self.hosts is not self._saved:
            write_atomically(self._path, _STORED.dump_json(self.hosts, indent=2))
            self._saved = self.hosts


def _remembered_of(host: Host) -> dict[str, Any]:
    # A VM host must name an image. Winding down needs none, and an image's URL can hold a secret.
    required = {"image": "unused"} if host.backend == "vm" else {}
    return required | host.model_dump(mode="json", include=_REMEMBERED, exclude_unset=True)
