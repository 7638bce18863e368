"""Identifies a caller by one of the two tokens, by a session, or by a single-use sign-in link.

A session is signed by the token of its role, so it outlives a restart, ends when that token is
replaced, and cannot be raised to the other role. Only signed-out sessions are recorded.
"""

import hashlib
import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from aiohttp import web
from cachetools import TTLCache

from app.clock import Clock
from app.files import read_text, write_secret
from app.settings import SettingsError

READ_TOKEN_FILE = "read-token"
SESSION_LIFE = 30 * 86400
LINK_LIFE = 30 * 60
# Each role has its own limit, so a reader cannot make the daemon forget an operator's sign-out.
MAX_SIGNED_OUT = 1000


class Role(StrEnum):
    OPERATOR = "operator"
    READER = "reader"


@dataclass(frozen=True)
class Caller:
    role: Role
    # A session's forms must carry this value. It is None for a bearer token.
    csrf: str | None = None
    claim: str = ""  # This names the session, and is useless without its signature.

    @property
    def may_change(self) -> bool:
        return self.role is Role.OPERATOR


class Access:
    def __init__(self, tokens: Mapping[Role, str], clock: Clock) -> None:
        self._tokens = tokens
        self._clock = clock
        self._links: TTLCache[str, str] = TTLCache(100, LINK_LIFE, timer=clock.monotonic)
        # For each role, this lists the claims of the sessions that have signed out.
        self.signed_out: dict[str, list[str]] = {}
        # Browsers share cookies between the ports of a host, so each daemon needs its own name.
        self.cookie_name = f"stablehand-{self._sign(Role.OPERATOR, 'cookie')[:8]}"

    @classmethod
    def open(cls, token_file: Path, clock: Clock) -> Self:
        read_file = token_file.with_name(READ_TOKEN_FILE)
        tokens = {Role.OPERATOR: _token_in(token_file), Role.READER: _token_in(read_file)}
        if tokens[Role.OPERATOR] == tokens[Role.READER]:
            raise SettingsError(f"token_file: {token_file} and {read_file} hold the same token")
        return cls(tokens, clock)

    def role_of(self, token: str) -> Role | None:
        return next((role for role, own in self._tokens.items() if same(token, own)), None)

    def new_session(self, role: Role, replaces: Caller | None = None) -> str:
        """Start a session.

        Forms that are open in other tabs stay valid, unless the role changes.
        """
        browser = _browser_of(replaces.claim) if replaces and replaces.role is role else ""
        expiry = int(self._clock.now()) + SESSION_LIFE
        claim = f"{role}.{expiry}.{secrets.token_hex(8)}.{browser or secrets.token_hex(8)}"
        return f"{claim}.{self._sign(role, f'session {claim}')}"

    def caller_of(self, session: str) -> Caller | None:
        claim, _, signature = session.rpartition(".")
        for role in Role:
            if same(signature, self._sign(role, f"session {claim}")):
                ended = claim in self.signed_out.get(role, ())
                if claim.startswith(f"{role}.") and self._is_current(claim) and not ended:
                    return Caller(role, self._sign(role, f"csrf {_browser_of(claim)}"), claim)
                break
        return None

    def end_session(self, caller: Caller) -> None:
        current = filter(self._is_current, self.signed_out.get(caller.role, ()))
        self.signed_out[caller.role] = [*current, caller.claim][-MAX_SIGNED_OUT:]

    def sign_in_path(self, next: str = "/") -> str:
        """Return a path that signs one browser in as the operator, and then takes it to `next`."""
        code = secrets.token_urlsafe(24)
        self._links[self._sign(Role.OPERATOR, f"link {code}")] = next
        return f"/sign-in?code={code}"

    def redeem(self, code: str) -> str | None:
        """Use up a sign-in link, and return the path that it leads to."""
        return self._links.pop(self._sign(Role.OPERATOR, f"link {code}"), None)

    def _is_current(self, claim: str) -> bool:
        expiry = claim.split(".")[1]
        return expiry.isdecimal() and float(expiry) > self._clock.now()

    def _sign(self, role: Role, text: str) -> str:
        return hmac.new(_bytes(self._tokens[role]), _bytes(text), hashlib.sha256).hexdigest()


ACCESS = web.AppKey("access", Access)
CALLER = web.RequestKey("caller", Caller)


def same(given: str, expected: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(_bytes(given), _bytes(expected))


def _browser_of(claim: str) -> str:
    return claim.rpartition(".")[2]


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _token_in(path: Path) -> str:
    try:
        if not path.exists():
            write_secret(path, f"{secrets.token_hex(32)}\n")
        token = read_text(path).strip()
    except OSError as error:
        raise SettingsError(f"token_file: cannot use {path}: {error.strerror}") from None
    if len(token.split()) != 1:
        raise SettingsError(f"token_file: {path} must hold one word; delete it to get a new token")
    return token
