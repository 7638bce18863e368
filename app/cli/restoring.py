"""Works out where each file of a backup goes, and puts it there.

The config decides the places, so a relative path or a default follows the new machine. Every file
is written beside its place and checked before the first one is replaced.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from app import statedir
from app.cli.common import Failure
from app.files import replacing
from app.settings import Settings, SettingsError
from app.settings.layers import Layers
from app.store.archive import (
    CONFIG,
    DATABASE,
    INSTALL_ID,
    NAMED,
    RUNNER_STATE,
    STATE,
    Archive,
    BadArchive,
)
from app.store.errors import Damaged, StoreError
from app.store.file import verify

_MADE_IN_STATE_DIR = re.compile(r"app-\d+\.(pem|secret)|(read-)?token")


@dataclass(frozen=True)
class RestorePlan:
    state_dir: Path
    writes: dict[str, Path]  # This maps each member of the archive to its destination.
    replaced: list[Path]
    elsewhere: list[Path]  # A hostile archive could do harm by making a file in these places.
    unnamed: list[str]  # These are the keys of saved files that the settings here do not name.


def named_files(settings: Settings) -> dict[str, Path]:
    """Return the files that the settings name and a daemon needs, by their members' names."""
    files = settings.watched_files | {"token_file": settings.token_file}
    files["token_file/read-token"] = settings.token_file.with_name("read-token")
    for name, host in settings.hosts.items():
        files |= {f"hosts.{name}.{key}": path for key, path in host.named_files.items()}
    return {f"{NAMED}{key}": path for key, path in files.items()}


def plan_for(saved: Archive, config: Path, keep_config: bool) -> RestorePlan:
    uses_saved_config = CONFIG in saved.members and not keep_config
    layers = _saved_layers(saved, config) if uses_saved_config else Layers.read(config, os.environ)
    settings = layers.resolve()
    state_dir = settings.state_dir
    _refuse_if_in_use(state_dir, config)
    named = {name: path for name, path in named_files(settings).items() if name in saved.members}
    places = {CONFIG: config} if uses_saved_config else {}
    places |= named | dict(_state_places(saved, state_dir))
    writes = {
        name: path
        for name, path in places.items()
        if name == DATABASE or not _is_there(saved, name, path)
    }
    for path in writes.values():
        if path.exists() and not path.is_file():
            raise Failure(f"{path} is in the way, and is not a regular file.")
    strays = (path for name, path in writes.items() if name in named)
    elsewhere = [path for path in strays if not _is_ours(path, config.parent, state_dir)]
    if state_dir.is_dir() and not _looks_like_a_state_dir(state_dir):
        elsewhere.append(state_dir)
    unnamed = (name for name in saved.members if name.startswith(NAMED) and name not in named)
    return RestorePlan(
        state_dir,
        writes,
        replaced=list(dict.fromkeys(filter(Path.exists, writes.values()))),
        elsewhere=list(dict.fromkeys(elsewhere)),
        unnamed=[name.removeprefix(NAMED) for name in unnamed],
    )


def carry_out(plan: RestorePlan, saved: Archive, file: Path) -> None:
    with statedir.claimed(plan.state_dir), ExitStack() as drafts:
        if sum(map(saved.size_of, plan.writes)) > shutil.disk_usage(plan.state_dir).free:
            raise Failure(f"the disk that holds {plan.state_dir} has no room for this backup.")
        for name, path in plan.writes.items():
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                draft = Path(drafts.enter_context(replacing(path.resolve(), durable=True)).name)
                saved.copy(name, draft)
            except OSError as error:
                raise Failure(
                    f"cannot write {path}: {error.strerror}. Nothing was replaced. To use other "
                    "paths, put a config with those here, and add --keep-config."
                ) from None
            if name == DATABASE:
                _check_database(draft, file)
        for suffix in ("-wal", "-shm"):  # SQLite would apply the old log to the new database.
            Path(f"{plan.writes[DATABASE]}{suffix}").unlink(missing_ok=True)


def _check_database(draft: Path, file: Path) -> None:
    try:
        verify(draft)
    except Damaged:
        raise BadArchive(file, "its database is damaged") from None
    except StoreError as error:
        raise Failure(str(error).replace(str(draft), f"The database in {file}")) from None


def _saved_layers(saved: Archive, config: Path) -> Layers:
    """Read the saved config as if it were in its place."""
    with tempfile.NamedTemporaryFile() as copy:
        Path(copy.name).write_bytes(saved.read(CONFIG))
        try:
            layers = Layers.read(Path(copy.name), os.environ)
        except SettingsError as error:
            raise Failure(str(error).replace(copy.name, "the config in the backup")) from None
    return replace(layers, base=config.parent, path=config)


def _refuse_if_in_use(state_dir: Path, config: Path) -> None:
    """Refuse to restore under a running daemon, or as root into another user's folder.

    The config that is here now may belong to a daemon with another `state_dir`, so check both.
    """
    folders = [state_dir]
    if config.exists():
        with suppress(SettingsError):
            folders.append(Layers.read_daemon_location(config, os.environ).resolve().state_dir)
    for folder in filter(statedir.is_claimed, folders):
        raise Failure(f"a daemon is running in {folder}; stop it first. Its jobs carry on.")
    if os.geteuid() == 0 and state_dir.exists() and state_dir.stat().st_uid:
        raise Failure(f"{state_dir} belongs to another user; run this as the daemon's user.")


def _state_places(saved: Archive, state_dir: Path) -> Iterator[tuple[str, Path]]:
    """Yield each state file's place, but keep this installation's newer records of its runners."""
    is_same = INSTALL_ID in saved.members and _is_there(saved, INSTALL_ID, state_dir / "install-id")
    newer = [top for top in RUNNER_STATE if is_same and (state_dir / top).exists()]
    for name in saved.members:
        inside = Path(name.removeprefix(STATE))
        if name.startswith(STATE) and inside.parts[0] not in newer:
            yield name, state_dir / inside


def _is_there(saved: Archive, name: str, path: Path) -> bool:
    is_alike = path.is_file() and path.stat().st_size == saved.size_of(name)
    return is_alike and path.read_bytes() == saved.read(name)


def _is_ours(path: Path, config_folder: Path, state_dir: Path) -> bool:
    """Tell whether `path` is a place where a restore may write without `--anywhere`.

    The config's folder may be a home, where hidden files and folders such as `bin` hold programs.
    """
    path, config_folder = Path(os.path.realpath(path)), Path(os.path.realpath(config_folder))
    if path.parent == state_dir and _MADE_IN_STATE_DIR.fullmatch(path.name):
        return True
    if not path.is_relative_to(config_folder):
        return False
    parts = path.relative_to(config_folder).parts
    is_shared = Path.home().is_relative_to(config_folder) or config_folder == Path("/etc")
    if parts[-1] == ".env":
        parts = (*parts[:-1], "env")
    return not any(part.startswith(".") for part in parts) and not (is_shared and parts[1:])


def _looks_like_a_state_dir(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()} - {"lost+found"}
    return not names or bool(names & {"lock", "install-id"})
