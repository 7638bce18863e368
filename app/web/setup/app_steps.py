"""These steps ask about the App, and create it through GitHub's manifest flow."""

import secrets
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web
from pydantic import ValidationError

from app.files import write_secret
from app.github.errors import GitHubError
from app.settings import SettingsError
from app.settings.tree import GitHubSettings, api_url_for
from app.web.auth.access import same
from app.web.inputs import form_of, proxied_https
from app.web.render import redirect
from app.web.services import Services
from app.web.setup import files, manifest, tables
from app.web.setup.answers import AppAnswers, OnGitHub, complaint
from app.web.setup.progress import Paste, SetupProgress, advance, step_page
from app.web.setup.stage import Stage, configure, during

routes = web.RouteTableDef()

_ONE_APP = (
    "Set-up already has an App. If you have just created another, it is not used: "
    "delete it on GitHub, or choose “Use a different App” and enter it as an existing one."
)


@routes.get("/setup/github")
@during(Stage.APP)
async def questions(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    public_url = services.settings.current.public_url
    defaults = {"kind": "org", "webhook_url": f"{public_url}/webhook" if public_url else ""}
    form = progress.app.model_dump(exclude={"github_url"}) if progress.app else defaults
    return await form_page(request, services, "setup_github.html", form)


@routes.post("/setup/github")
@during(Stage.APP)
async def answer(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    form = await form_of(request)
    await remember_address(services, form)
    if "existing" in form:
        return redirect(request, "/setup/existing")
    try:
        answers = AppAnswers.model_validate(form | fixed_answers(services))
    except ValidationError as error:
        return await form_page(request, services, "setup_github.html", form, complaint(error))
    # The state is reused so that a tab still open on GitHub works, unless the address has changed.
    same_github = progress.app and progress.app.github_url == answers.github_url
    state = (same_github and progress.state) or secrets.token_urlsafe(24)
    await advance(services, app=answers, state=state, paste_app=None)
    return redirect(request, "/setup/create")


@routes.get("/setup/create")
@during(Stage.APP)
async def create(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    if not progress.app or not progress.state:
        return redirect(request, "/setup/github")
    return await step_page(
        request,
        "setup_create.html",
        form_action=[progress.app.github_url],
        answers=progress.app,
        manifest=manifest.manifest_for(progress.app, _origin(request, services)),
        purposes=manifest.PURPOSES,
        creation_url=manifest.creation_url(progress.app, progress.state),
    )


@routes.get("/setup/created")
@during(*Stage)
async def created(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    if services.settings.current.github.app_id:
        return redirect(request, "/setup", _ONE_APP, ok=False)
    state, code = request.query.get("state", ""), request.query.get("code", "")
    if not (progress.app and progress.state and code and same(state, progress.state)):
        raise web.HTTPBadRequest(text="This reply is not to a request that set-up made.")
    github_url = progress.app.github_url
    try:
        app = await services.github.convert_manifest(api_url_of(services, github_url), code)
    except GitHubError as error:
        raise web.HTTPBadGateway(
            text=f"The App's key was not handed over. {error} Reload to try again. After an hour, "
            "make a key on the App's settings page, and give it to set-up as an existing App."
        ) from None
    await take_on(services, github_url, app.id, app.pem, app.webhook_secret)
    return redirect(request, "/setup")


async def take_on(
    services: Services, github_url: str, app_id: int, pem: str, secret: str | None
) -> None:
    """Save an App's key, then configure the App.

    The key goes first, as GitHub gives it only once.
    """
    settings = services.settings.current
    key_file, secret_file = tables.secret_files(settings, app_id)
    try:
        write_secret(key_file, pem)
        if secret:
            write_secret(secret_file, secret)
    except OSError as error:
        raise web.HTTPInternalServerError(text=f"The key could not be saved: {error}") from None
    await advance(services, state=None)
    table = tables.for_app(settings, github_url, app_id, has_secret=bool(secret))
    written = tables.keys_of([table])
    try:
        paste = configure(services.settings, [table])
    except SettingsError as error:
        text = files.to_paste(services.settings.layers, [table])
        paste = Paste(text=text, reason=f"The file has a mistake to correct first. {error}")
    await advance(services, paste_app=paste, written={} if paste else written)


async def remember_address(services: Services, form: Mapping[str, str]) -> None:
    """Store GitHub's address, so that it survives a mistake in another field of the form."""
    with suppress(ValidationError):
        await advance(services, github_url=OnGitHub.model_validate(form).github_url)


async def form_page(
    request: web.Request,
    services: Services,
    template: str,
    form: Mapping[str, object],
    problem: str | None = None,
) -> web.Response:
    fixed, progress = fixed_answers(services), await SetupProgress.load(services)
    return await step_page(
        request,
        template,
        status=400 if problem else 200,
        form={"github_url": progress.github_url or GitHubSettings().url, **form, **fixed},
        url_is_fixed=bool(fixed),
        problem=problem,
    )


def fixed_answers(services: Services) -> dict[str, str]:
    """Return GitHub's address, if the config file or the environment has already set it."""
    github = services.settings.current.github
    return {"github_url": github.url} if "url" in github.model_fields_set else {}


def api_url_of(services: Services, github_url: str) -> str:
    github = services.settings.current.github
    return github.api_url if "api_url" in github.model_fields_set else api_url_for(github_url)


def _origin(request: web.Request, services: Services) -> str:
    """Return the address to which GitHub sends the browser back, where it is signed in already."""
    here = f"{'https' if proxied_https(request) else request.scheme}://{request.host}"
    return services.settings.current.public_url or here
