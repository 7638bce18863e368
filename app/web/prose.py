"""Cuts a sentence into plain text, code and the keys of settings, which a page shows as links."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from app.settings import Pool, Settings
from app.settings.fields import Section
from app.settings.hosts import HOST_KINDS


class Piece(NamedTuple):
    text: str
    is_code: bool = False
    is_setting: bool = False


def _one_of(names: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(set(names)))})"


def _key_patterns() -> Iterator[str]:
    of_hosts = (name for kind in HOST_KINDS.values() for name in kind.model_fields)
    yield rf"hosts\.[\w-]+\.{_one_of(of_hosts)}"
    yield rf"pools\.[\w-]+\.{_one_of(Pool.model_fields)}"
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            yield rf"{name}\.{_one_of(type(field.default).model_fields)}"


# A key is not part of a path or an address, and `pools.NAME.max` stands for no pool.
_KEY = re.compile(rf"(?<![\w./-])(?!\w+\.NAME\.)({'|'.join(_key_patterns())})(?![\w/-]|\.\w)")
# These keys are also plain words, so they count only as a whole piece of code.
_TOP_KEYS = {
    name
    for name, field in Settings.model_fields.items()
    if not isinstance(field.default, Section) and name not in ("hosts", "pools")
}


def pieces(sentence: str) -> Iterator[Piece]:
    """Backticks mark code, unless one of them lacks its partner."""
    parts = sentence.split("`") if sentence.count("`") % 2 == 0 else [sentence]
    for number, part in enumerate(parts):
        if number % 2:
            yield Piece(part, True, part in _TOP_KEYS or bool(_KEY.fullmatch(part)))
        else:
            split = enumerate(_KEY.split(part))
            yield from (Piece(text, is_setting=bool(nth % 2)) for nth, text in split if text)
