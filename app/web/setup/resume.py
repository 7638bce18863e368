"""`/setup` leads to the current step of set-up, and waits for the App to be installed."""

from aiohttp import web

from app.github.errors import GitHubError
from app.web.render import redirect
from app.web.services import Services
from app.web.setup.progress import Paste, SetupProgress, step_page
from app.web.setup.stage import Stage, during, stage_of

routes = web.RouteTableDef()


# GitHub adds `installation_id` to the second address. Anyone could forge that, so it is ignored and
# the API is asked instead.
@routes.get("/setup")
@routes.get("/setup/installed")
@during(*Stage)
async def resume(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    stage = stage_of(services)
    if stage is Stage.APP:
        if progress.paste_app:
            return await _paste_page(request, services, progress.paste_app, step=2)
        return redirect(request, "/setup/create" if progress.app else "/setup/github")
    if waiting := await _install_page(request, services, progress):
        return waiting
    if stage is Stage.HOST and progress.paste_host:
        return await _paste_page(request, services, progress.paste_host, step=3)
    return redirect(request, "/setup/host" if stage is Stage.HOST else "/setup/live")


async def _install_page(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response | None:
    """Return the page that asks to install the App, or None once GitHub lists an installation."""
    try:
        installations = await services.github.installations()
        if any(not each.suspended for each in installations):
            services.demand.requests.directory(None)
            return None
        app, problem = await services.github.app(), None
    except GitHubError as error:
        installations, app, problem = [], None, str(error)
    return await step_page(
        request,
        "setup_install.html",
        app=app,
        problem=problem,
        suspended=next(iter(installations), None),
        github_url=services.settings.current.github.url,
        is_org=not progress.app or progress.app.kind != "personal",
    )


async def _paste_page(
    request: web.Request, services: Services, paste: Paste, step: int
) -> web.Response:
    problems = services.settings.problems
    return await step_page(request, "setup_paste.html", paste=paste, step=step, problems=problems)
