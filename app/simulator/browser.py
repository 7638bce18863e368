"""The pages that a person sees while creating an App from a manifest, and installing it."""

import secrets
from html import escape

from aiohttp import web
from yarl import URL

from app.simulator import manifest as manifests
from app.simulator.model import Account, Json, SimApp, found
from app.simulator.shapes import SENDER
from app.simulator.world import World

FLOW_LIFETIME = 3600
INSTALL = "/{apps:apps|github-apps}/{slug}/installations/new"


def _page(title: str, body: str = "", status: int = 200) -> web.Response:
    html = (
        f'<!doctype html><html lang="en"><title>{escape(title)}</title>'
        f"<p>Simulated GitHub</p><h1>{escape(title)}</h1>{body}</html>"
    )
    return web.Response(status=status, text=html, content_type="text/html")


def _redirect(url: str, **query: str | None) -> web.Response:
    location = URL(url).update_query({key: value for key, value in query.items() if value})
    return web.Response(status=302, headers={"Location": str(location)})


class Browser:
    """GitHub's web pages, for a person who is signed in as `developer` and owns every org."""

    def __init__(self, world: World, allow_loopback_webhooks: bool) -> None:
        self.allow_loopback_webhooks = allow_loopback_webhooks
        self.manifests: list[Json] = []  # These manifests were accepted.
        self._world = world
        self._drafts: dict[str, tuple[Json, Account, str | None, float]] = {}
        self._codes: dict[str, tuple[SimApp, float]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/settings/apps/new", self._review),
            web.post("/organizations/{org}/settings/apps/new", self._review),
            web.post("/settings/apps/drafts/{draft}", self._create),
            web.get(INSTALL, self._offer),
            web.post(INSTALL, self._install),
        ]

    def redeem(self, code: str) -> SimApp:
        app, deadline = found(self._codes.pop(code, None))
        return found(app if self._world.now() < deadline else None)

    async def _review(self, request: web.Request) -> web.Response:
        world, org = self._world, request.match_info.get("org")
        owner = (
            world.accounts.get(org.lower()) if org else world.add_account(SENDER.login, user=True)
        )
        if owner is None or (org and owner.type != "Organization"):
            raise web.HTTPNotFound
        text = str((await request.post()).get("manifest", ""))
        try:
            manifest = manifests.parse(text, allow_loopback=self.allow_loopback_webhooks)
        except ValueError as error:
            return _page("Invalid GitHub App configuration", f"<p>{escape(str(error))}</p>", 422)
        self.manifests.append(manifest)
        draft = secrets.token_hex(8)
        self._drafts[draft] = (
            manifest,
            owner,
            request.query.get("state"),
            world.now() + FLOW_LIFETIME,
        )
        return _page(
            "Create GitHub App",
            f'<form method="post" action="/settings/apps/drafts/{draft}"><label>GitHub App name '
            f'<input name="name" value="{escape(manifest.get("name", ""))}" required></label> '
            f"<button>Create GitHub App for {escape(owner.login)}</button></form>",
        )

    async def _create(self, request: web.Request) -> web.Response:
        form, world = await request.post(), self._world
        if not (draft := self._drafts.get(request.match_info["draft"])):
            raise web.HTTPNotFound
        manifest, owner, state, deadline = draft
        name = str(form.get("name", manifest.get("name", "")))
        if not 0 < len(name) <= manifests.LONGEST_NAME:
            return _page("Name must have 1 to 34 characters", status=422)
        if world.created_app and world.app.name.lower() == name.lower():
            return _page("Name is already taken", status=422)
        hook = manifest.get("hook_attributes", {})
        app = world.create_app(
            name,
            owner=owner.login,
            webhook_url=hook.get("url") if hook.get("active", True) else None,
            webhook_secret=secrets.token_hex(20) if hook else None,
            permissions=manifest.get("default_permissions", {}),
            events=manifest.get("default_events", []),
        )
        app.setup_url = manifest.get("setup_url")
        world.webhooks.ping()
        self._codes[code := secrets.token_hex(20)] = app, deadline
        if "redirect_url" not in manifest:
            return _page(f"Created {name}")
        return _redirect(manifest["redirect_url"], code=code, state=state)

    def _app(self, request: web.Request) -> SimApp:
        app = self._world.created_app
        if app is None or app.slug != request.match_info["slug"]:
            raise web.HTTPNotFound
        return app

    async def _offer(self, request: web.Request) -> web.Response:
        app = self._app(request)
        form = '<form method="post"><p>All repositories</p><button>Install</button></form>'
        return _page(f"Install {app.name} on {app.owner.login}", form)

    async def _install(self, request: web.Request) -> web.Response:
        app = self._app(request)
        installation = app.owner.installation or self._world.install(app.owner.login)
        if app.setup_url is None:
            return _page(f"Installed {app.name}")
        return _redirect(
            app.setup_url,
            installation_id=str(installation.id),
            setup_action="install",
            state=request.query.get("state"),
        )
