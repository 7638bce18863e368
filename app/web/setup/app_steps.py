"""Getting an App: the questions, GitHub's manifest flow, or an App that already exists."""

import secrets
from collections.abc import Mapping

from aiohttp import web
from pydantic import ValidationError

from app.github.errors import GitHubError
from app.settings import SettingsError
from app.settings.credentials import Credentials, parse_private_key
from app.settings.tree import GitHubSettings, api_url_for
from app.web.access import same
from app.web.disk import write_whole
from app.web.inputs import form_of, proxied_https
from app.web.render import page, redirect
from app.web.services import Services
from app.web.setup import files, manifest, tables
from app.web.setup.answers import AppAnswers, ExistingApp, complaint
from app.web.setup.progress import Paste, SetupProgress, advance
from app.web.setup.stage import Stage, configure, during

routes = web.RouteTableDef()


@routes.get("/setup/github")
@during(Stage.APP)
async def questions(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    public_url = services.settings.current.public_url
    defaults = {"kind": "org", "webhook_url": f"{public_url}/webhook" if public_url else ""}
    form = progress.app.model_dump() if progress.app else defaults
    return _form_page(request, services, "setup_github.html", form)


@routes.post("/setup/github")
@during(Stage.APP)
async def answer(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    form = await form_of(request)
    try:
        answers = AppAnswers.model_validate(form | _fixed(services))
    except ValidationError as error:
        return _form_page(request, services, "setup_github.html", form, complaint(error))
    # A tab that is still open on GitHub stays good, unless that is now another GitHub.
    same_github = progress.app and progress.app.github_url == answers.github_url
    state = (same_github and progress.state) or secrets.token_urlsafe(24)
    await advance(services, app=answers, state=state, paste_app=None)
    return redirect(request, "/setup/create")


@routes.get("/setup/create")
@during(Stage.APP)
async def create(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    if not progress.app or not progress.state:
        return redirect(request, "/setup/github")
    return page(
        request,
        "setup_create.html",
        form_action=[progress.app.github_url],
        answers=progress.app,
        manifest=manifest.manifest_for(progress.app, _origin(request, services)),
        purposes=manifest.PURPOSES,
        creation_url=manifest.creation_url(progress.app, progress.state),
        unwritable=files.why_unwritable(services.settings.path),
    )


@routes.get("/setup/created")
@during(Stage.APP)
async def created(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    state, code = request.query.get("state", ""), request.query.get("code", "")
    if not (progress.app and progress.state and code and same(state, progress.state)):
        raise web.HTTPBadRequest(text="This reply is not to a request that set-up made.")
    github_url = progress.app.github_url
    try:
        app = await services.github.convert_manifest(_api_url(services, github_url), code)
    except GitHubError as error:
        raise web.HTTPBadGateway(
            text=f"The App's key was not handed over. {error} Reload to try again. After an hour, "
            "make a key on the App's settings page, and give it to set-up as an existing App."
        ) from None
    await _take_on(services, github_url, app.id, app.pem, app.webhook_secret)
    return redirect(request, "/setup")


@routes.get("/setup/existing")
@during(Stage.APP)
async def existing(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    form = {"github_url": progress.app.github_url} if progress.app else {}
    return _form_page(request, services, "setup_existing.html", form)


@routes.post("/setup/existing")
@during(Stage.APP)
async def enter(request: web.Request, services: Services, _progress: SetupProgress) -> web.Response:
    form = await form_of(request)
    try:
        app = ExistingApp.model_validate(form | _fixed(services))
        await _check(services, app)
    except (ValidationError, GitHubError, SettingsError) as error:
        problem = complaint(error) if isinstance(error, ValidationError) else str(error)
        shown = {name: text for name, text in form.items() if name in ("app_id", "github_url")}
        return _form_page(request, services, "setup_existing.html", shown, problem)
    await _take_on(services, app.github_url, app.app_id, f"{app.private_key}\n", app.webhook_secret)
    return redirect(request, "/setup")


async def _check(services: Services, app: ExistingApp) -> None:
    if not (key := parse_private_key(app.private_key.encode(errors="replace"))):
        raise SettingsError("Private key: paste the whole .pem file, with its BEGIN and END lines.")
    credentials = Credentials(app.app_id, key)
    await services.github.check_app(_api_url(services, app.github_url), credentials)


async def _take_on(
    services: Services, github_url: str, app_id: int, pem: str, secret: str | None
) -> None:
    """GitHub hands a key over only once, so it is on disk before anything else can fail."""
    settings = services.settings.current
    key_file, secret_file = tables.secret_files(settings, app_id)
    try:
        write_whole(key_file, pem)
        if secret:
            write_whole(secret_file, secret)
    except OSError as error:
        raise web.HTTPInternalServerError(text=f"The key could not be saved: {error}") from None
    await advance(services, state=None)
    table = tables.for_app(settings, github_url, app_id, has_secret=bool(secret))
    try:
        paste = configure(services.settings, [table])
    except SettingsError as error:
        text = files.to_paste(services.settings.layers, [table])
        paste = Paste(text=text, reason=f"The file has a mistake to correct first. {error}")
    await advance(services, paste_app=paste)


def _form_page(
    request: web.Request,
    services: Services,
    template: str,
    form: Mapping[str, object],
    problem: str | None = None,
) -> web.Response:
    fixed = _fixed(services)
    return page(
        request,
        template,
        status=400 if problem else 200,
        form={"github_url": GitHubSettings().url, **form, **fixed},
        url_is_fixed=bool(fixed),
        problem=problem,
        unwritable=files.why_unwritable(services.settings.path),
    )


def _fixed(services: Services) -> dict[str, str]:
    """Which GitHub, if the file or the environment has already said."""
    github = services.settings.current.github
    return {"github_url": github.url} if "url" in github.model_fields_set else {}


def _api_url(services: Services, github_url: str) -> str:
    github = services.settings.current.github
    return github.api_url if "api_url" in github.model_fields_set else api_url_for(github_url)


def _origin(request: web.Request, services: Services) -> str:
    """Where GitHub is to send the browser back to: where it is now, and so is signed in."""
    here = f"{'https' if proxied_https(request) else request.scheme}://{request.host}"
    return services.settings.current.public_url or here
