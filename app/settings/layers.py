"""Reads the file and the environment, and resolves the layers into settings."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from app.settings.config_file import read_config, read_top_level
from app.settings.detection import credentials_in
from app.settings.fields import Section, SettingsError, is_secret
from app.settings.secret_files import SecretFiles
from app.settings.tree import Settings
from app.settings.wording import reason

Tree = dict[str, Any]

PREFIX = "STABLEHAND_"
# Each value is the key that a variable must set to add a new host or pool.
_NAMED_SECTIONS = {"hosts": "backend", "pools": "labels"}
# Stablehand uses these variables for other purposes, or Kubernetes sets them for a Service whose
# name starts with "stablehand".
_NOT_SETTINGS = re.compile(r"config|admission_dir|runner_dir|(.+_)?(port|service)(_.+)?")


def default_config_path() -> Path:
    return platformdirs.user_config_path("stablehand") / "stablehand.toml"


@dataclass(frozen=True)
class Layers:
    base: Path = field(default_factory=Path)  # Relative paths start at this folder.
    file: Tree = field(default_factory=dict)
    environment: Tree = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)  # The keys here are dotted.
    path: Path | None = None  # This is the config file's path.
    secret_files: SecretFiles = field(default_factory=SecretFiles)  # Only the daemon reads them.
    runs_jobs: bool = True  # This is false for settings that are only used in a replay.

    @classmethod
    def read(cls, path: Path, environ: Mapping[str, str]) -> "Layers":
        file = read_config(path)
        path = path.absolute()
        return cls(path.parent, file, _read_environment(environ, file), path=path)

    @classmethod
    def read_daemon_location(cls, path: Path, environ: Mapping[str, str]) -> "Layers":
        """Read only the settings that lead to the daemon, and ignore mistakes in the rest."""
        keys, top = ("state_dir", "token_file"), read_top_level(path)
        file = {key: top[key] for key in keys if key in top}
        environment = {key: text for key in keys if (text := environ.get(PREFIX + key.upper()))}
        return cls(path.parent, file, environment)

    def with_stored(self, stored: Mapping[str, Any]) -> "Layers":
        return replace(self, stored=stored)

    def resolve(self) -> Settings:
        try:
            return self._validate()
        except ValidationError as error:
            raise SettingsError(self._worded(error)[0]) from None

    def mistakes(self) -> list[str]:
        """Return a line for each mistake.

        Rules that span settings are checked only once each setting is valid by itself.
        """
        try:
            self._validate()
        except ValidationError as error:
            return self._worded(error)
        return []

    def _validate(self) -> Settings:
        tree = _merged(self.file, self.environment)
        for key, value in self.stored.items():
            path = key.split(".")
            # A value that was stored for a host or pool is ignored while the config lacks that host
            # or pool.
            if path[0] not in _NAMED_SECTIONS or find(tree, path[:2]) is not None:
                tree = _merged(tree, _nested(path, value))
        context = {
            "base": self.base,
            "secret_config": credentials_in(self.file) and self.path,
            "runs_jobs": self.runs_jobs,
        }
        return self.secret_files.added_to(Settings.model_validate(tree, context=context))

    def _worded(self, error: ValidationError) -> list[str]:
        causes = (each for each in error.errors() if each["type"] != "default_factory_not_called")
        return [_one_line(each) + self._blame(each) for each in causes]

    def _blame(self, error: ErrorDetails) -> str:
        """Say if a wrong value comes from the environment, since people look in the file first."""
        path = _path_of(error)
        given = None if ".".join(path) in self.stored else find(self.environment, path)
        return " (from the environment)" if isinstance(given, str | list) else ""


def find(tree: Any, path: Iterable[str]) -> Any:
    for name in path:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def is_secret_variable(variable: str, text: str) -> bool:
    return _has_secret(_read_environment({variable: text}, {}))


def _has_secret(tree: Tree, above: tuple[str, ...] = ()) -> bool:
    return any(
        is_secret(path := (*above, name)) or (isinstance(value, dict) and _has_secret(value, path))
        for name, value in tree.items()
        if value
    )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7)
    return f"; did you mean `{close[0]}`?" if close else ""


def parse_text(text: str) -> Any:
    """Parse a variable's value. Lists and tables are written as JSON, and the rest stays text."""
    if text.lstrip().startswith(("[", "{")):
        try:
            return json.loads(text)
        except ValueError:
            pass  # Text such as the address [::1]:8470 only looks like JSON.
    return text


def _read_environment(environ: Mapping[str, str], file: Tree) -> Tree:
    for variable in filter(environ.get, ignored_variables(environ)):
        _refuse_if_misspelt(variable)
    tree: Tree = {}
    for variable, text in environ.items():
        if not variable.startswith(PREFIX) or not text:
            continue
        words = variable.removeprefix(PREFIX).split("__")
        path = [word.lower() for word in words]
        if len(path) == 1 and path[0] not in Settings.model_fields:
            continue
        if path[0] in _NAMED_SECTIONS and len(path) > 1:
            path[1] = _as_spelled(path[1], find(file, path[:1]) or ())
        is_job_variable = len(path) == 4 and path[2] == "env"
        if is_job_variable:
            path[3] = words[3]
        tree = _merged(tree, _nested(path, text if is_job_variable else parse_text(text)))
    _refuse_accidental_sections(tree, file)
    return tree


def ignored_variables(environ: Mapping[str, str]) -> list[str]:
    """Return the STABLEHAND_ variables that are not settings and have no other known use."""
    names = {v: v.removeprefix(PREFIX).lower() for v in environ if v.startswith(PREFIX)}
    return [
        variable
        for variable, name in names.items()
        if not ("__" in name or name in Settings.model_fields or _NOT_SETTINGS.fullmatch(name))
    ]


def _refuse_if_misspelt(variable: str) -> None:
    """Refuse a variable that resembles a setting.

    A short word such as URL, or a name unlike any setting, may belong to another program.
    """
    name = variable.removeprefix(PREFIX).lower()
    known = [key for key in (*_setting_names(Section), "config") if len(key) > 5]
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    if close and close[0] in (*Settings.model_fields, "config"):
        raise SettingsError(f"{variable}: unknown; did you mean {PREFIX}{close[0].upper()}?")
    if close or name.partition("_")[0] in Settings.model_fields:
        raise SettingsError(
            f"{variable}: unknown; give a setting's whole name, with two underscores for each "
            f"dot, like {PREFIX}POLL__INTERVAL"
        )


def _refuse_accidental_sections(environment: Tree, file: Tree) -> None:
    """Refuse a variable whose host or pool is not in the file, unless it clearly adds one.

    A mistyped name would otherwise make a new pool that serves every repo.
    """
    for section, needed in _NAMED_SECTIONS.items():
        given, known = environment.get(section), file.get(section)
        if not (isinstance(given, dict) and isinstance(known, dict)):
            continue
        for name in given:
            if name not in known and find(given, [name, needed]) is None:
                start = f"{PREFIX}{section}__{name}__".upper()
                hint = did_you_mean(name.replace("_", "-"), known) or "."
                raise SettingsError(
                    f"{start}*: the file has no such name in [{section}]{hint} "
                    f"To add it, set {start}{needed.upper()}."
                )


def _as_spelled(name: str, known: Iterable[str]) -> str:
    """A variable's name has no dashes and no letter case, so `UI_WEB` finds the pool `ui-web`."""
    return next((k for k in known if str(k).lower().replace("-", "_") == name), name)


def _nested(path: Sequence[str], value: Any) -> Tree:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def _merged(lower: Tree, upper: Tree) -> Tree:
    merged = dict(lower)
    for name, value in upper.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if both_tables else value
    return merged


def _path_of(error: ErrorDetails) -> list[str]:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    if path[:1] == ["hosts"]:
        del path[2:3]  # Pydantic puts the backend's name in the path.
    return path


def _one_line(error: ErrorDetails) -> str:
    path = _path_of(error)
    key = ".".join(part if part.isprintable() else repr(part) for part in path)
    if error["type"] == "extra_forbidden":
        return f"{key}: {_unknown_setting(path[-1])}"
    return f"{key}: {reason(error)}" if key else reason(error)


def _unknown_setting(name: str) -> str:
    known = _setting_names(Section)
    if name in known:
        return "this setting does not belong here; check the [section] above it, and its backend"
    return "unknown setting" + did_you_mean(name, known)


def _setting_names(section: type[Section]) -> set[str]:
    return set(section.model_fields).union(*map(_setting_names, section.__subclasses__()))
