"""Reads the config file, whatever it holds, into a tree that is safe to walk."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from app.files import read_text
from app.settings.fields import SettingsError
from app.settings.wording import toml_reason

MAX_DEPTH = 20
_TOO_DEEP = "its tables and lists are nested too deeply"
_TABLE_HEADER = re.compile(r"^[ \t]*\[", re.MULTILINE)
# The time and memory that tomllib takes grow with the square of the number of a key's parts.
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+\'"""
_ENDLESS_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{100}}")


def read_config(path: Path) -> dict[str, Any]:
    """A file that does not exist yet counts as empty, because set-up will write it."""
    try:
        return _parsed(read_text(path))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise SettingsError(f"{path}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise SettingsError(f"{path}: {error}") from None


def read_top_level(path: Path) -> dict[str, Any]:
    """Return the settings above the file's first table, or nothing if that part is not TOML."""
    with suppress(OSError, RecursionError, ValueError):
        return _parsed(_TABLE_HEADER.split(read_text(path), maxsplit=1)[0])
    return {}


def _parsed(text: str) -> dict[str, Any]:
    if _ENDLESS_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        tree = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {toml_reason(text, error)}") from None
    except ValueError:  # Python reads no more than 4,300 digits.
        raise ValueError("a number in it is too large") from None
    _check(tree, ())
    return tree


def _check(value: Any, path: tuple[str, ...]) -> None:
    if len(path) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _check(inner, (*path, str(name)))
    elif isinstance(value, str) and "\0" in value:
        raise ValueError(f"{'.'.join(path)}: no setting can hold a null character")
    elif isinstance(value, int) and value.bit_length() > 63:
        raise ValueError(f"{'.'.join(path)}: this number is too large")
