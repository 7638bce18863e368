"""This step drops an App that was made under the wrong owner, or entered by mistake."""

from aiohttp import web

from app.github.errors import GitHubError
from app.settings import SettingsError
from app.settings.layers import find
from app.web.render import redirect
from app.web.services import Services
from app.web.setup import tables
from app.web.setup.progress import AppLink, SetupProgress, advance, step_page
from app.web.setup.stage import Stage, configure, during

routes = web.RouteTableDef()


@routes.get("/setup/different")
@during(Stage.HOST, Stage.NOTHING)
async def confirm(
    request: web.Request, services: Services, _progress: SetupProgress
) -> web.Response:
    return await step_page(request, "setup_different.html", app=await _present_app(services))


@routes.post("/setup/different")
@during(Stage.HOST, Stage.NOTHING)
async def leave(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    settings, app = services.settings, await _present_app(services)
    if find(settings.layers.environment, ["github", "app_id"]):
        raise SettingsError("The App is named by STABLEHAND_GITHUB__APP_ID. Unset it, and restart.")
    github_url = settings.current.github.url
    if paste := configure(settings, tables.without_app(progress.written)):
        raise SettingsError(
            f"{paste.reason} Take {', '.join(tables.APP_KEYS)} out of it, and set-up starts again."
        )
    await advance(
        services,
        former_app=app,
        github_url=github_url,
        written={},
        paste_app=None,
        paste_host=None,
        unproved_secret=None,
    )
    return redirect(request, "/setup/github")


async def _present_app(services: Services) -> AppLink:
    try:
        app = await services.github.app()
    except GitHubError:
        return AppLink(name=f"App {services.settings.current.github.app_id}")
    return AppLink(name=f"“{app.name}”", url=app.html_url)
