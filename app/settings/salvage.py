"""Reaching a daemon whose config file has since gained a mistake."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from app.files import read_regular
from app.settings.fields import is_secret
from app.settings.layers import PREFIX, Layers, Tree

_LONGEST_LINE = 2000
_KEYS = ("state_dir", "token_file")
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_ASSIGNMENT = re.compile(r"\s*([\w-]+)\s*[=:]?\s*(.+?)(\s+#.*)?$")


def whereabouts(path: Path, environ: Mapping[str, str]) -> Layers:
    """Only the settings that lead to the daemon, read line by line and forgiving a slip in them."""
    file: Tree = {}
    with suppress(OSError):
        content = read_regular(path, follow_link=True).decode("utf-8-sig", "replace")
        for line in content.splitlines():
            if found := _ASSIGNMENT.match(line[:_LONGEST_LINE]):
                for key in get_close_matches(found[1].lower(), _KEYS, n=1, cutoff=0.85):
                    file.setdefault(key, found[2].strip().strip(_QUOTES))
    environment = {key: text for key in _KEYS if (text := environ.get(PREFIX + key.upper()))}
    return Layers(path.parent, file, environment)


def as_listed(layers: Layers, rows: Iterable[Mapping[str, Any]]) -> Layers:
    """The settings that the daemon lists as in force, less the secrets, which it does not show."""
    file: Tree = {}
    for row in rows:
        *sections, name = path = row["key"].split(".")
        table = file
        for section in sections:
            table = table.setdefault(section, {})
        if row["source"] != "default" and not is_secret(path):
            table[name] = row["value"]
    return replace(layers, file=file)
