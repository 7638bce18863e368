"""Remembers each `root` that a host has used, so that its folder there is removed after a move.

A host's folder bears the id of the site that uses it. A daemon that was restored from another's
backup has the other's records, and the id keeps it out of the folders that they name.
"""

import contextlib
import math
import os
import secrets
import time
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from app.backends.process.layout import Layout, real
from app.files import write_atomically
from app.model.spec import digest
from app.scaler.hosts.backend import HostConfig
from app.settings import ProcessHost
from app.settings.tree import ADMISSION

# The site's id is kept as a link, which needs no disk block, in the state folder and in each host's
# folder.
SITE = "site"

SHARED_FOR = 60.0  # Two daemons that share a folder each restore their id within this time.

_STORED = TypeAdapter(list[Path])


def site_id(state_dir: Path, install_id: str) -> str:
    """Return an id for this state folder and installation.

    The path is part of the id, so that a copy of the state folder has an id of its own.

    The installation id is part of it too, so that a restored daemon which takes a new
    installation id gives up the folders that it shared.
    """
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (state_dir / SITE).symlink_to(secrets.token_hex(8))
    return digest((state_dir / SITE).readlink(), real(state_dir), install_id)


class Roots:
    def __init__(self, state_dir: Path, records: Path, install_id: str) -> None:
        """`records` is the folder of this host's launch records."""
        self._shared_until = -math.inf
        self._state_dir = state_dir
        self._install_id = install_id
        self._file = records / "roots.json"
        self._homes: list[Path] = []
        self._marked: Layout | None = None
        with contextlib.suppress(OSError, ValueError):
            self._homes = _STORED.validate_json(self._file.read_bytes())

    @cached_property
    def site_id(self) -> str:
        return site_id(self._state_dir, self._install_id)

    @property
    def is_shared(self) -> bool:
        """Tell whether another daemon has lately put its own id on the host's folder."""
        return time.monotonic() < self._shared_until

    def use(self, layout: Layout) -> None:
        """Mark the folder as ours and remember it.

        If the disk is full, the next call tries again.
        """
        with contextlib.suppress(OSError):
            owner = _owner_of(layout)
            if self._marked == layout and owner not in (None, self.site_id):
                self._shared_until = time.monotonic() + SHARED_FOR
            if owner != self.site_id:
                (layout.home / SITE).unlink(missing_ok=True)
                (layout.home / SITE).symlink_to(self.site_id)
            self._marked = layout
            if layout.home not in self._homes:
                self._save([*self._homes, layout.home])

    def earlier(self, present: Layout) -> list[Layout]:
        others = (each for each in self.all(present) if each != present)
        return [each for each in others if not self.is_anothers(each)]

    def all(self, present: Layout) -> list[Layout]:
        """Return the host's folders.

        One with another installation id may be a twin's, and is skipped.
        """
        ours = (home for home in self._homes if home.name == present.home.name)
        return list(dict.fromkeys([*(Layout(real(home)) for home in ours), present]))

    def forget(self, layout: Layout) -> None:
        self._save([home for home in self._homes if real(home) != layout.home])

    def is_anothers(self, layout: Layout) -> bool:
        return _owner_of(layout) not in (None, self.site_id)

    def _save(self, homes: list[Path]) -> None:
        for folder in (self._file.parents[1], self._file.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self._file, _STORED.dump_json(homes))
        self._homes = homes


def earlier_hooks_folder(config: HostConfig, earlier: Layout) -> Path | None:
    """Return the job hooks' folder in an earlier `root`, if it is still there and unused.

    Hand-registered runners may still call the hooks in that folder, so a person must remove it.
    """
    root = earlier.home.parent
    folder = root / ADMISSION
    hosts = (host for host in config.neighbours.values() if isinstance(host, ProcessHost))
    is_in_use = config.admission_dir == folder or any(h.root == root for h in hosts)
    return None if is_in_use or not folder.exists() else folder


def remove_if_unused(layout: Layout) -> None:
    """Remove the `root` of a folder that has gone, unless anything else is in that `root`."""
    root = layout.home.parent
    with contextlib.suppress(OSError):
        if set(root.iterdir()) == {layout.leases}:
            layout.leases.rmdir()
        root.rmdir()


def _owner_of(layout: Layout) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(layout.home / SITE)  # noqa: PTH115
    return None
