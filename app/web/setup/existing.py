"""These steps take an existing App, and check its key, permissions and webhook secret."""

from aiohttp import web
from pydantic import ValidationError

from app.files import write_secret
from app.github.errors import BadCredentials, GitHubError, NotFound
from app.github.payloads import App
from app.model.directory import RUNNER_PERMISSION
from app.settings import SettingsError
from app.settings.credentials import Credentials, parse_private_key
from app.web.inputs import form_of
from app.web.render import redirect
from app.web.services import Services
from app.web.setup import app_steps, tables
from app.web.setup.answers import ExistingApp, complaint
from app.web.setup.progress import SetupProgress, advance, step_page
from app.web.setup.stage import Stage, during

routes = web.RouteTableDef()

PROOF_ATTEMPTS, PROOF_INTERVAL = 16, 0.5
_REFUSED = (
    "Webhook secret: GitHub's delivery was refused, so this is not the App's secret. "
    "GitHub never shows it again, but you can set a new one in the App's settings."
)


@routes.get("/setup/existing")
@during(Stage.APP)
async def questions(
    request: web.Request, services: Services, _progress: SetupProgress
) -> web.Response:
    return await app_steps.form_page(request, services, "setup_existing.html", {})


@routes.post("/setup/existing")
@during(Stage.APP)
async def answer(
    request: web.Request, services: Services, _progress: SetupProgress
) -> web.Response:
    form = await form_of(request)
    await app_steps.remember_address(services, form)
    try:
        given = ExistingApp.model_validate(form | app_steps.fixed_answers(services))
        _check_permissions(await _app_of(services, given))
    except (ValidationError, SettingsError) as error:
        problem = complaint(error) if isinstance(error, ValidationError) else str(error)
        return await app_steps.form_page(request, services, "setup_existing.html", form, problem)
    pem, secret = f"{given.private_key}\n", given.webhook_secret
    await app_steps.take_on(services, given.github_url, given.app_id, pem, secret)
    return await _prove_and_go_on(request, services) if secret else redirect(request, "/setup")


@routes.get("/setup/webhook")
@during(Stage.HOST, Stage.NOTHING)
async def webhook(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    problem = progress.unproved_secret if progress.unproved_secret == _REFUSED else None
    return await step_page(request, "setup_webhook.html", form={}, problem=problem)


@routes.post("/setup/webhook")
@during(Stage.HOST, Stage.NOTHING)
async def retry(request: web.Request, services: Services, _progress: SetupProgress) -> web.Response:
    settings = services.settings.current
    if secret := (await form_of(request)).get("webhook_secret", "").strip():
        _, ours = tables.secret_files(settings, settings.github.app_id or 0)
        if settings.github.webhook_secret_file != ours:
            raise SettingsError("Put the secret in the file that `webhook_secret_file` names.")
        write_secret(ours, secret)
        services.settings.reload()
    return await _prove_and_go_on(request, services)


async def _app_of(services: Services, given: ExistingApp) -> App:
    """Fetch the App, and turn GitHub's errors into messages that name the field to correct."""
    if not (key := parse_private_key(given.private_key.encode(errors="replace"))):
        raise SettingsError("Private key: paste the whole .pem file, with its BEGIN and END lines.")
    api_url = app_steps.api_url_of(services, given.github_url)
    try:
        return await services.github.check_app(api_url, Credentials(given.app_id, key))
    except (BadCredentials, NotFound) as error:
        if "could not be decoded" in str(error):
            raise SettingsError(
                f"Private key: it is not a key of App {given.app_id}. "
                "If the App ID is right, generate a key on that App's settings page."
            ) from None
        if isinstance(error, BadCredentials) or "integration" in str(error).lower():
            raise SettingsError(f"App ID: {given.github_url} has no App {given.app_id}.") from None
        raise SettingsError(f"GitHub address: {api_url} is not GitHub's API.") from None
    except GitHubError as error:
        raise SettingsError(f"GitHub address: {error}") from None


def _check_permissions(app: App) -> None:
    if "actions" not in app.permissions:
        lacking = "to read Actions"
    elif not any(app.permissions.get(name) == "write" for name in RUNNER_PERMISSION.values()):
        lacking = "to write the organization's Self-hosted runners, or repos' Administration"
    else:
        return
    raise SettingsError(
        f"“{app.name}” needs permission {lacking}. Grant it in the App's settings, and save again."
    )


async def _prove_and_go_on(request: web.Request, services: Services) -> web.Response:
    try:
        doubt = await _doubt(services)
    except GitHubError as error:
        doubt = f"The webhook secret is unproved. {error}"
    await advance(services, unproved_secret=doubt)
    if doubt:
        return redirect(request, "/setup/webhook" if doubt == _REFUSED else "/setup")
    return redirect(request, "/setup", "GitHub's delivery arrived, so the webhook secret is right.")


async def _doubt(services: Services) -> str | None:
    """Test the webhook secret, and return why it is unproved, or None if it works.

    GitHub's API neither reveals the secret nor sends a ping, so its newest delivery is sent again.
    """
    github, health = services.github, services.demand.feeds.health
    if not github.configured:  # The App's lines have yet to be pasted into the config file.
        return "The webhook secret is unproved."
    if not await github.hook_config():
        return "The webhook secret is unproved, since the App's webhook is switched off."
    if "workflow_job" not in (await github.app()).events:
        return "No webhook will announce a job until the App subscribes to Workflow job events."
    if not (log := await github.deliveries()):
        return "The webhook secret is unproved, since GitHub has no recent delivery to send again."
    accepted, refused = health.deliveries, health.refused_deliveries
    await github.redeliver(log[0].id)
    for _ in range(PROOF_ATTEMPTS):
        await services.clock.sleep(PROOF_INTERVAL)
        if health.deliveries > accepted:
            return None
        if await github.deliveries(until=log[0].id):
            break
    if health.deliveries > accepted:
        return None
    if health.refused_deliveries > refused:
        return _REFUSED
    return "The webhook secret is unproved: the App's webhook address does not lead to this daemon."
