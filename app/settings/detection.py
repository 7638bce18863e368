"""Finds what looks like a credential in a config file, by its name or its shape. No I/O.

A password that is an ordinary word, in a variable with an ordinary name, is not found.
"""

import re
from collections.abc import Iterator
from typing import Any

_TELLING_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(TOKEN|KEY)S?(_|\d|$)|_PWD$"
    r"|(^|_)(PASS|PW|PIN|AUTH|AUTHORIZATION|PAT|DSN|COOKIE|WEBHOOK)(_|$)",
    re.IGNORECASE,
)
_PATH_OR_SWITCH = re.compile(r"~/\S*|/[A-Z]?[a-z]+/\S*|\d{0,3}|(?i:true|false|yes|no|on|off)")
_KNOWN_SHAPE = re.compile(
    r"://[^/\s:@]*:[^\s@]{1,200}@|PRIVATE KEY-----|\bBearer \S"
    r"|\b(gh[pousr]_|github_pat_|glpat-|npm_|pypi-|xox[a-z]-|sk-|AKIA|eyJ)[\w-]{16}"
)
_ASSIGNED = re.compile(r"(password|passwd|pwd|secret|token|key|sig)\"?\s*[=:]\s*[^\s$]", re.I)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LONG_WORD = re.compile(r"[A-Za-z0-9+]{20,}")
# These alert services are reached at a server's own name. The others' URLs are made of tokens,
# and on ntfy.sh the topic is the password.
_OWN_SERVER = re.compile(
    r"\s*(https?|jsons?|xmls?|forms?|mailtos?|ntfys?)://(?!ntfy\.sh)[\w-]+[.:][^@/?]+([/?]|$)"
)


def credentials_in(file: dict[str, Any]) -> list[str]:
    """Return the dotted key of each value that looks like a credential."""
    found = (".".join(path) for path, text in _texts(file) if _is_credential(path, text))
    return list(dict.fromkeys(found))


def _texts(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(inner, (*path, name))
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner, path)
    else:
        yield path, str(value)


def _is_credential(path: tuple[str, ...], text: str) -> bool:
    if len(path) == 4 and path[2] == "env":
        is_telling = bool(_TELLING_NAME.search(path[3])) or _holds_a_token(text)
        return is_telling and not _PATH_OR_SWITCH.fullmatch(text)
    if path in (("alerts", "urls"), ("alerts", "heartbeat_url")):
        return _holds_a_token(text) or not _OWN_SERVER.match(text)
    return path[-1] == "agent_command" and bool(_KNOWN_SHAPE.search(text))


def _holds_a_token(text: str) -> bool:
    words = _LONG_WORD.findall(re.sub(r"sha256:\w+", "", text))
    is_random = any(re.search(r"\d[A-Za-z]", word) for word in words)
    return is_random or any(shape.search(text) for shape in (_KNOWN_SHAPE, _ASSIGNED, _UUID))
