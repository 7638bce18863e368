"""Issues and checks the App's JWTs, installation tokens, and the tokens for `config.sh`."""

import secrets
from dataclasses import dataclass
from functools import lru_cache

import jwt

from app.simulator.model import Json, Permissions, RefusalError, SimInstallation, SimRepo, Target
from app.simulator.world import World, app_key

LIFETIME = 3600
LEVELS = {"read": 1, "write": 2, "admin": 3}


def allows(permissions: Permissions, key: str, level: str) -> bool:
    return LEVELS.get(permissions.get(key, ""), 0) >= LEVELS.get(level, 4)


@dataclass(frozen=True)
class SimToken:
    installation: SimInstallation
    expires_at: float
    # A token keeps the permissions that it was issued with, even if more are accepted later.
    permissions: Permissions
    repos: set[SimRepo] | None

    def sees(self, target: Target) -> bool:
        if isinstance(target, SimRepo):
            return self.installation.covers(target) and (self.repos is None or target in self.repos)
        return target is self.installation.account and target.type == "Organization"

    def require(self, key: str, level: str) -> None:
        if not all(
            allows(p, key, level) for p in (self.permissions, self.installation.permissions)
        ):
            accepted = {"X-Accepted-GitHub-Permissions": f"{key}={level}"}
            raise RefusalError(403, "Resource not accessible by integration", accepted)


@lru_cache(maxsize=64)
def _signed_claims(text: str) -> Json:
    try:
        return jwt.decode(
            text,
            jwt.Key.load(app_key().public_key(), "RS256"),
            algorithms=["RS256"],
            options={"verify_exp": False, "verify_iat": False, "require": ["exp", "iat", "iss"]},
        )
    except jwt.InvalidTokenError:
        raise RefusalError(401, "A JSON web token could not be decoded") from None


class Auth:
    def __init__(self, world: World) -> None:
        self.tokens: dict[str, SimToken] = {}  # A test clears this to revoke every token.
        self._world = world
        self._runner_tokens: dict[str, tuple[str, Target, float]] = {}

    def check_jwt(self, authorization: str) -> None:
        scheme, _, text = authorization.partition(" ")
        claims = _signed_claims(text if scheme.lower() == "bearer" else "")
        app, now = self._world.created_app, self._world.now()
        if app is None or str(claims["iss"]) not in {str(app.id), app.client_id}:
            raise RefusalError(401, "'Issuer' claim ('iss') does not name an App")
        if not isinstance(claims["iat"], int) or claims["iat"] > now:
            raise RefusalError(401, "'Issued at' claim ('iat') must be an Integer in the past")
        if not isinstance(claims["exp"], int) or claims["exp"] <= now:
            raise RefusalError(401, "'Expiration time' claim ('exp') must be in the future")
        if claims["exp"] > now + 600:
            raise RefusalError(401, "'Expiration time' claim ('exp') is too far in the future")

    def issue(
        self,
        installation: SimInstallation,
        permissions: Permissions | None = None,
        repos: set[SimRepo] | None = None,
    ) -> str:
        parts = ".".join(secrets.token_urlsafe(size) for size in (27, 290, 64))
        text = f"ghs_{self._world.app.id}_{parts}"
        granted = {"metadata": "read"} | (permissions or installation.permissions)
        self.tokens[text] = SimToken(installation, self._world.now() + LIFETIME, granted, repos)
        return text

    def check_token(self, authorization: str) -> SimToken:
        if not authorization:
            raise RefusalError(401, "Requires authentication")
        scheme, _, text = authorization.partition(" ")
        token = self.tokens.get(text) if scheme.lower() in {"token", "bearer"} else None
        if (
            token is None
            or token.expires_at <= self._world.now()
            or token.installation.id not in self._world.installations
        ):
            raise RefusalError(401, "Bad credentials")
        refuse_suspended(token.installation)
        return token

    def issue_runner_token(self, purpose: str, target: Target) -> str:
        text = secrets.token_hex(15).upper()
        self._runner_tokens[text] = purpose, target, self._world.now() + LIFETIME
        return text

    def check_runner_token(self, purpose: str, target: Target, text: str) -> None:
        issued = self._runner_tokens.get(text)
        if issued is None or issued[:2] != (purpose, target) or issued[2] <= self._world.now():
            raise RefusalError(404, "Response status code does not indicate success: 404")


def refuse_suspended(installation: SimInstallation) -> None:
    if installation.suspended_at is not None:
        raise RefusalError(403, "This installation has been suspended")
