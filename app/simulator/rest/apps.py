"""The App's own endpoints: manifests, installations, tokens, and its webhook's settings and log."""

from app.simulator.auth import allows, refuse_suspended
from app.simulator.model import Json, RefusalError, SimApp, SimInstallation, SimRepo, found
from app.simulator.rest.calls import ORG, REPO, RestCall, Routes
from app.simulator.shapes import iso, sha
from app.simulator.webhooks import Attempt

routes = Routes()
STATUS_FILTERS = {"success": range(200, 400), "failure": range(400, 600), None: range(600)}


@routes.on("GET", "/app", "jwt")
def get_app(call: RestCall) -> Json:
    return call.sim.shapes.app(call.sim.app) | {"installations_count": len(call.sim.installations)}


@routes.on("POST", "/app-manifests/{code}/conversions", "nothing", 201)
def convert_manifest(call: RestCall) -> Json:
    app = call.sim.browser.redeem(call.params["code"])
    secrets = {"client_secret": sha(app.pem), "webhook_secret": app.webhook_secret, "pem": app.pem}
    return call.sim.shapes.app(app) | secrets


def _shape(call: RestCall, installation: SimInstallation | None) -> Json:
    return call.sim.shapes.installation(found(installation), call.sim.app)


@routes.on("GET", "/app/installations", "jwt")
def list_installations(call: RestCall) -> list[Json]:
    return [_shape(call, each) for each in call.page(list(call.sim.installations.values()))]


@routes.on("GET", "/app/installations/{installation_id}", "jwt")
def get_installation(call: RestCall) -> Json:
    return _shape(call, call.sim.installations.get(call.number("installation_id")))


@routes.on("GET", f"{ORG}/installation", "jwt")
def get_org_installation(call: RestCall) -> Json:
    return _shape(call, call.org.installation if call.org.type == "Organization" else None)


@routes.on("GET", f"{REPO}/installation", "jwt")
def get_repo_installation(call: RestCall) -> Json:
    installation = found(call.repo.owner.installation)
    return _shape(call, installation if installation.covers(call.repo) else None)


def _narrowed_repos(call: RestCall, installation: SimInstallation) -> set[SimRepo] | None:
    asked = {*call.fields.get("repositories", ()), *call.fields.get("repository_ids", ())}
    if not asked:
        return None
    known = {key: repo for repo in call.sim.repos_of(installation) for key in (repo.id, repo.name)}
    if len(asked) > 500 or asked - known.keys():
        raise RefusalError(422, "At least one repository is not accessible to the installation.")
    return {known[key] for key in asked}


@routes.on("POST", "/app/installations/{installation_id}/access_tokens", "jwt", 201)
def create_token(call: RestCall) -> Json:
    installation = found(call.sim.installations.get(call.number("installation_id")))
    refuse_suspended(installation)
    permissions = call.fields.get("permissions", {})
    if not all(allows(installation.permissions, *asked) for asked in permissions.items()):
        raise RefusalError(422, "The permissions requested are not granted to this installation.")
    repos = _narrowed_repos(call, installation)
    text = call.sim.auth.issue(installation, permissions, repos)
    return {
        "token": text,
        "expires_at": iso(call.sim.auth.tokens[text].expires_at),
        "permissions": call.sim.auth.tokens[text].permissions,
        "repository_selection": "selected" if repos else installation.selection,
    }


@routes.on("GET", "/rate_limit", "metadata:read")
def get_rate_limit(call: RestCall) -> Json:
    if not call.sim.limits.enabled:
        raise RefusalError(404, "Rate limiting is not enabled.")
    core = call.sim.limits.reading(found(call.token).installation)
    search = core | {"limit": 30, "remaining": 30, "used": 0}
    return {"resources": {"core": core, "search": search}, "rate": core}


def _hooked_app(call: RestCall) -> SimApp:
    return found(call.sim.app if call.sim.app.webhook_url else None)


@routes.on("GET", "/app/hook/config", "jwt")
def get_hook(call: RestCall) -> Json:
    app = _hooked_app(call)
    config = {"url": app.webhook_url, "content_type": app.content_type, "insecure_ssl": "0"}
    return config | ({"secret": "********"} if app.webhook_secret else {})


@routes.on("PATCH", "/app/hook/config", "jwt")
def update_hook(call: RestCall) -> object:
    app = _hooked_app(call)
    app.webhook_url = call.fields.get("url", app.webhook_url)
    app.webhook_secret = call.fields.get("secret", app.webhook_secret)
    app.content_type = call.fields.get("content_type", app.content_type)
    return get_hook(call)


def _attempt_shape(attempt: Attempt) -> Json:
    delivery, code = attempt.delivery, attempt.status_code
    problem = f"Invalid HTTP Response: {code}" if code else "failed to connect to host"
    return {
        "id": attempt.id,
        "guid": delivery.guid,
        "delivered_at": iso(attempt.at),
        "redelivery": attempt.redelivery,
        "duration": 0.01,
        "status": "OK" if attempt.ok else problem,
        "status_code": code,
        "event": delivery.event,
        "action": delivery.action,
        "installation_id": delivery.payload.get("installation", {}).get("id"),
        "repository_id": delivery.payload.get("repository", {}).get("id"),
        "throttled_at": None,
    }


def _retained(call: RestCall) -> list[Attempt]:
    oldest = call.sim.now() - 3 * 86400
    return [attempt for attempt in reversed(call.sim.webhooks.log) if attempt.at >= oldest]


@routes.on("GET", "/app/hook/deliveries", "jwt")
def list_deliveries(call: RestCall) -> list[Json]:
    cursor = call.url.query.get("cursor", f"v1_{2**63}").removeprefix("v1_")
    codes = STATUS_FILTERS.get(call.url.query.get("status"))
    if not cursor.isdecimal() or codes is None:
        raise RefusalError(400, "Invalid cursor or status")
    newest = int(cursor)
    attempts = [a for a in _retained(call) if a.id <= newest and a.status_code in codes]
    if len(attempts) > call.per_page:
        call.link("next", cursor=f"v1_{attempts[call.per_page].id}")
    return [_attempt_shape(attempt) for attempt in attempts[: call.per_page]]


def _attempt(call: RestCall) -> Attempt:
    number = call.number("delivery_id")
    return found(next((attempt for attempt in _retained(call) if attempt.id == number), None))


@routes.on("GET", "/app/hook/deliveries/{delivery_id}", "jwt")
def get_delivery(call: RestCall) -> Json:
    attempt = _attempt(call)
    return _attempt_shape(attempt) | {
        "request": {"headers": attempt.delivery.headers, "payload": attempt.delivery.payload},
        "response": {"headers": None, "payload": None},
    }


@routes.on("POST", "/app/hook/deliveries/{delivery_id}/attempts", "jwt", 202)
def redeliver(call: RestCall) -> Json:
    call.sim.webhooks.send(_attempt(call).delivery, redelivery=True)
    return {}
