"""Makes calls as the App or as an installation, and renews credentials before they expire."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from app.clock import Clock
from app.github.budget import HOUR, Budget, Priority
from app.github.errors import BadCredentials, GitHubError, MissingPermission, NotFound
from app.github.last_error import LastCallError
from app.github.payloads import Token
from app.github.transport import Call, Reply, Transport, headers_for

TOKEN_USE = 0.92  # A token is renewed after this fraction of its life.
_JWT_LIFETIME, _JWT_USE = 540, 420
_SHORTEST_SLEEP = 1.0  # This minimum lets several paced calls go out at each wake-up.
# A wait is reconsidered this often, because `poll.budget_share` can be edited.
_LONGEST_SLEEP = 10.0
_LEVELS = ("read", "write", "admin")


class AsApp:
    def __init__(
        self, transport: Transport, clock: Clock, api_url: str, app_id: int, key: RSAPrivateKey
    ) -> None:
        self.transport = transport
        self.api_url = api_url
        self._budget = Budget(clock)
        self.last_error = LastCallError(clock, self._budget)
        self._clock = clock
        self._app_id = app_id
        self._key = key
        self._jwt = ""
        self._renew_at = 0.0
        self._correction = 0.0

    async def send(self, call: Call) -> Reply:
        with self.last_error.watching(call.priority):
            return await self.send_on(self._budget, call)

    async def send_on(self, budget: Budget, call: Call) -> Reply:
        try:
            return await self._send(call, budget)
        except BadCredentials:
            # Our clock may be wrong, or have jumped. The refusal told us GitHub's time.
            self._jwt, self._correction = "", self.transport.clock_skew or 0
        try:
            return await self._send(call, budget)
        except BadCredentials as error:
            sentence = f"{error} Check `github.app_id` and `github.private_key_file`."
            raise BadCredentials(sentence, error.status) from None

    async def _send(self, call: Call, budget: Budget) -> Reply:
        if not self._jwt or self._clock.monotonic() >= self._renew_at:
            now = int(self._clock.now() + self._correction)
            claims = {"iat": now - 60, "exp": now + _JWT_LIFETIME, "iss": str(self._app_id)}
            self._jwt = jwt.encode(claims, jwt.Key.load(self._key, "RS256"), algorithm="RS256")
            self._renew_at = self._clock.monotonic() + _JWT_USE
        headers = headers_for(jwt=self._jwt)
        return await self.transport.send(self.api_url, call, headers, budget)


class AsInstallation:
    def __init__(self, app: AsApp, clock: Clock, id: int, share: Callable[[], float]) -> None:
        self.id = id
        self.budget = Budget(clock)
        self.last_error = LastCallError(clock, self.budget)
        self._app = app
        self._clock = clock
        self._share = share
        self._permissions: Mapping[str, str] | None = None
        self._token = ""
        self._renew_at = self._expires_at = 0.0
        self._renewing = asyncio.Lock()
        self._probing = asyncio.Lock()
        self._waiting = {priority: asyncio.Lock() for priority in Priority}

    def granted(self, permissions: Mapping[str, str]) -> None:
        """Record the permissions.

        If they have changed, drop the token, which keeps its old ones.
        """
        if self._permissions not in (None, permissions):
            self._token = ""
        self._permissions = permissions

    async def turn(self, priority: Priority) -> None:
        """Wait behind earlier callers until the budget has room at this priority."""
        async with self._waiting[priority]:
            await self._check(priority)
            while (delay := self.budget.delay(priority, self._share())) > 0.001:
                shortest = _SHORTEST_SLEEP if priority >= Priority.ACTIVE else 0
                await self._clock.sleep(min(max(delay, shortest), _LONGEST_SLEEP))
                await self._check(priority)

    async def _check(self, priority: Priority) -> None:
        if self.budget.needs_probe(priority):
            self.budget.check_pause(priority)
            async with self._probing:
                if self.budget.needs_probe(priority):
                    await self._probe()
        self.budget.check(priority)

    async def _probe(self) -> None:
        """Read the quota, which the budget takes from the headers of any reply."""
        call = Call("GET", "/rate_limit", is_free=True)
        with suppress(GitHubError):
            await self._send_with_token(call, None)
        self.budget.probed()

    async def send(self, call: Call, etag: str | None = None) -> Reply:
        with self.last_error.watching(call.priority):
            return await self._send_in_turn(call, etag)

    async def _send_in_turn(self, call: Call, etag: str | None) -> Reply:
        self._check_permission(call)
        await self.turn(call.priority)
        if delay := self.budget.book(call.priority, call.method, call.path):
            await self._clock.sleep(delay)
        return await self._send_with_token(call, etag)

    async def _send_with_token(self, call: Call, etag: str | None) -> Reply:
        token = await self._valid_token(call.priority)
        try:
            return await self._send(call, token, etag)
        # The token was revoked early, or this machine slept through the token's hour.
        except BadCredentials:
            if self._token == token:
                self._token = ""
        return await self._send(call, await self._valid_token(call.priority), etag)

    async def _send(self, call: Call, token: str, etag: str | None) -> Reply:
        self._check_permission(call)
        headers = headers_for(token=token)
        if etag:
            headers["if-none-match"] = etag
        return await self._app.transport.send(self._app.api_url, call, headers, self.budget)

    def _check_permission(self, call: Call) -> None:
        if call.needs and self._permissions is not None:
            name, level = call.needs.split(": ")
            if self._permissions.get(name) not in _LEVELS[_LEVELS.index(level) :]:
                raise MissingPermission(f"The App lacks the permission `{call.needs}` here.")

    async def _valid_token(self, priority: Priority) -> str:
        usable = self._token and self._clock.monotonic() < self._expires_at
        if usable and (self._clock.monotonic() < self._renew_at or self._renewing.locked()):
            return self._token
        async with self._renewing:
            if not self._token or self._clock.monotonic() >= self._renew_at:
                self.budget.check_pause(priority)
                await self._renew()
        return self._token

    async def _renew(self) -> None:
        call = Call("POST", "/app/installations/{id}/access_tokens", {"id": self.id})
        try:
            # The call has a budget of its own, so that one installation's trouble pauses no other.
            token = (await self._app.send_on(Budget(self._clock), call)).parse(Token)
        except GitHubError as error:
            self._survive(error)
            return
        left = token.expires_at.timestamp() - self._app.transport.github_now()
        lifetime = left if 0 < left < HOUR else HOUR
        self._token = token.token
        self._renew_at = self._clock.monotonic() + lifetime * TOKEN_USE
        self._expires_at = self._clock.monotonic() + lifetime
        if self._permissions is None:
            self._permissions = token.permissions

    def _survive(self, error: GitHubError) -> None:
        """After a failed renewal, keep the old token while it lasts, and otherwise raise."""
        now = self._clock.monotonic()
        if self._token and now < self._expires_at:
            self._renew_at = min(now + max(error.retry_in, 15), self._expires_at)
            return
        # Callers would take NotFound to be about their own subject.
        if isinstance(error, NotFound):
            error = GitHubError(f"The App's installation {self.id} no longer exists.")
        if error.retry_in:
            self.budget.limited(error.retry_in)
        self.budget.back_off(error)
        raise error
