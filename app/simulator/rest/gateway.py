"""The checks around every handler: headers, credentials, faults, limits, permissions and ETags."""

import hashlib
import json
from functools import partial
from typing import Any

from aiohttp import web

from app.simulator.github import SimGitHub
from app.simulator.limits import CUT_OFF, RateLimitError
from app.simulator.model import RefusalError, SimInstallation, SimRepo, Target, found
from app.simulator.rest import ROUTES
from app.simulator.rest.calls import REPO, RestCall, Route
from app.simulator.traffic import Exchange

PREFIX = "/api/v3"
VERSIONS = {"2022-11-28", "2026-03-10"}
DOCS = "https://docs.github.com/rest"
UNKNOWN = Route("*", "/{unknown:.*}", "nothing", 404, lambda call: found(None))


class Gateway:
    def __init__(self, sim: SimGitHub) -> None:
        self._sim = sim

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route(route.method, PREFIX + path, partial(self._serve, route))
            for route in [*ROUTES, UNKNOWN]
            for plain in {route.path, route.path.replace(REPO, "/repositories/{repository_id}")}
            for path in [plain.replace("{path}", "{path:.+}")]
        ]

    async def _serve(self, route: Route, request: web.Request) -> web.Response:
        sim = self._sim
        sim.tick()
        call = RestCall(sim, request.rel_url, dict(request.match_info))
        failure = None
        try:
            await self._identify(route, request, call)
            installation = self._installation(call)
            repo = call.subject if isinstance(call.subject, SimRepo) else None
            with sim.limits.in_flight(installation):
                failure = await sim.faults.meet(request.method, request.path, installation, repo)
                status, data = self._answer(route, call, failure)
                if installation and route.path == "/installation/repositories":
                    await self._take_time(installation, len(data["repositories"]))
        except RefusalError as refusal:
            sim.traffic.rate_limited += isinstance(refusal, RateLimitError)
            call.headers |= refusal.headers
            status = refusal.status
            data = {"message": str(refusal), "documentation_url": DOCS, "status": str(status)}
        response = _respond(request, call, status, data, cut_off=failure == "broken-json")
        if call.token:
            response.headers.update(self._bill(route, call, response.status))
        dropped = failure in {"dropped", "lost-reply"}
        self._record(route, request, call, 0 if dropped else response.status, data)
        if sim.limits.reply_time:
            await sim.sleep(sim.limits.reply_time)
        if dropped and request.transport:
            request.transport.abort()
        return response

    async def _identify(self, route: Route, request: web.Request, call: RestCall) -> None:
        if not request.headers.get("User-Agent"):
            raise RefusalError(403, "Please make sure your request has a User-Agent header.")
        if (version := request.headers.get("X-GitHub-Api-Version", "2022-11-28")) not in VERSIONS:
            raise RefusalError(400, f"The API version {version} is not supported.")
        authorization = request.headers.get("Authorization", "")
        if route.needs == "jwt":
            self._sim.auth.check_jwt(authorization)
        elif route.needs != "nothing":
            call.token = self._sim.auth.check_token(authorization)
        call.subject = self._subject(call.params)
        call.accept = request.headers.get("Accept", "")
        try:
            call.body = json.loads(await request.read() or "null")
        except ValueError:
            raise RefusalError(400, "Problems parsing JSON") from None

    def _subject(self, params: dict[str, str]) -> Target | None:
        if "repo" in params:
            return self._sim.repo_names.get(f"{params['owner']}/{params['repo']}".lower())
        if params.get("repository_id", "").isdecimal():
            return self._sim.repos.get(int(params["repository_id"]))
        return self._sim.accounts.get(params.get("org", "").lower())

    def _installation(self, call: RestCall) -> SimInstallation | None:
        if call.token:
            return call.token.installation
        number = call.params.get("installation_id", "")
        return self._sim.installations.get(int(number)) if number.isdecimal() else None

    def _answer(self, route: Route, call: RestCall, failure: object) -> tuple[int, Any]:
        if failure == "secondary":
            raise self._sim.limits.secondary()
        if isinstance(failure, int) or failure == "dropped":
            raise RefusalError(failure if isinstance(failure, int) else 500, "Simulated failure")
        if token := call.token:
            self._sim.limits.admit(token.installation, route.method, route.path)
            if route.path.startswith((REPO, "/orgs/")) and not token.sees(call.target):
                raise RefusalError(404, "Not Found")
            token.require(*route.needs.split(":"))
        if location := self._new_location(call):
            call.headers["Location"] = location
            moved = {"message": "Moved Permanently", "url": location, "documentation_url": DOCS}
            return 301 if route.method == "GET" else 307, moved
        return route.status, route.handler(call)

    async def _take_time(self, installation: SimInstallation, repos: int) -> None:
        if seconds := self._sim.limits.listing_time(installation, repos):
            await self._sim.sleep(seconds)
        if seconds >= CUT_OFF:
            raise RefusalError(504, "We couldn't respond to your request in time.")

    def _new_location(self, call: RestCall) -> str | None:
        if "repo" not in call.params:
            return None
        asked = f"{call.params['owner']}/{call.params['repo']}"
        return None if asked.lower() == call.repo.full_name.lower() else call.by_id(call.url)

    def _bill(self, route: Route, call: RestCall, status: int) -> dict[str, str]:
        limits, installation = self._sim.limits, found(call.token).installation
        if status >= 500:
            return {}
        spent = limits.enabled and not limits.reading(installation)["remaining"]
        if status != 304 and route.path != "/rate_limit" and not spent:
            limits.spend(installation, 1)
            self._sim.traffic.billed[installation.id] += 1
        return limits.headers(installation)

    def _record(
        self, route: Route, request: web.Request, call: RestCall, status: int, reply: Any
    ) -> None:
        installation = self._installation(call)
        exchange = Exchange(
            at=self._sim.now(),
            method=request.method,
            path=request.path.removeprefix(PREFIX),
            route=None if route is UNKNOWN else route.path,
            query=dict(request.query),
            body=call.body,
            installation_id=installation.id if installation else None,
            status=status,
            reply=reply,
        )
        self._sim.traffic.record(exchange)


def _respond(
    request: web.Request, call: RestCall, status: int, data: Any, *, cut_off: bool
) -> web.Response:
    headers = call.headers | {
        "X-GitHub-Request-Id": f"SIM:{call.sim.traffic.total:08X}",
        "Date": call.sim.http_date(),
    }
    if status == 204:
        return web.Response(status=status, headers=headers)
    raw = isinstance(data, str)
    body = (data if raw else json.dumps(data, separators=(",", ":"))).encode()
    if cut_off:
        body = body[: len(body) // 2]
    elif status == 200 and request.method == "GET":
        varies = f"{call.accept}\n{request.headers.get('Authorization')}\n".encode()
        headers["ETag"] = f'W/"{hashlib.sha256(varies + body).hexdigest()}"'
        headers["Cache-Control"] = "private, max-age=60, s-maxage=60"
        if request.headers.get("If-None-Match") == headers["ETag"]:
            headers.pop("Link", None)  # GitHub promises no Link header on a 304.
            return web.Response(status=304, headers=headers)
    kind = "application/vnd.github.raw" if raw else "application/json"
    return web.Response(
        status=status, body=body, headers=headers, content_type=kind, charset="utf-8"
    )
