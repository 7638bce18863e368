"""These steps add a first host and pool, show a dry run of them, and go live."""

import heapq
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import ValidationError

from app.backends.checks import checks_for
from app.backends.process.provision import DEFAULT_GROUP
from app.backends.process.user import JobUser
from app.github.errors import GitHubError
from app.model.problem import as_sentence, faults
from app.model.units import counted
from app.scaler.hosts.backend import HostConfig
from app.settings import Settings, SettingsError
from app.status.doctor.hosts import ask, boot_guests, with_guests
from app.web.inputs import form_of
from app.web.render import redirect
from app.web.services import Services
from app.web.setup import files, tables
from app.web.setup.answers import HostAnswers, complaint
from app.web.setup.machine import Survey, survey
from app.web.setup.progress import SetupProgress, advance, step_page
from app.web.setup.stage import Stage, configure, during, elsewhere, stage_of
from app.web.views.jobs import Jobs

routes = web.RouteTableDef()

_JOBS_SHOWN = 8


@routes.get("/setup/host")
@during(Stage.HOST, Stage.NOTHING)
async def questions(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    if not _may_answer(services, progress):
        return elsewhere(request)
    machine = await survey()
    defaults = HostAnswers(
        choice=machine.best_choice,
        label="stablehand",
        run_as=f"%{DEFAULT_GROUP}",
        shared_root=machine.shared_root,
        own_root=machine.own_root,
        namespace="stablehand-runners",
    )
    form = (progress.host or defaults).model_dump()
    if machine.is_mac and not progress.host:
        del form["choice"]  # On a Mac each choice rules out some jobs, so none is preselected.
    return await _form_page(request, machine, form)


@routes.post("/setup/host")
@during(Stage.HOST, Stage.NOTHING)
async def answer(request: web.Request, services: Services, progress: SetupProgress) -> web.Response:
    if not _may_answer(services, progress):
        return elsewhere(request)
    form: dict[str, Any] = await form_of(request)
    form["runner_dirs"] = [d for d in (await request.post()).getall("runner_dirs", []) if d]
    machine = await survey()
    try:
        answers = HostAnswers.model_validate(form)
        await advance(services, host=answers, paste_host=None)
        installations = [
            each for each in await services.github.installations() if not each.suspended
        ]
        if not installations:
            return redirect(request, "/setup")
        ours = tables.for_host(answers, machine, installations)
        sections = tables.replacing(progress.written, ours)
        settings = files.check(services.settings.layers, sections)
        await _boot_a_guest(settings)
        if unready := await _unready(settings):
            return await _form_page(request, machine, form, unready=unready)
        if paste := configure(services.settings, sections):
            if progress.wrote_host:
                raise SettingsError(f"{paste.reason} Change the host there.")
            await advance(services, paste_host=paste)
        else:
            app_keys = {"github": progress.written.get("github", [])}
            await advance(services, written=app_keys | tables.keys_of(ours))
    except (ValidationError, SettingsError, GitHubError) as error:
        problem = complaint(error) if isinstance(error, ValidationError) else str(error)
        return await _form_page(request, machine, form, problem)
    return redirect(request, "/setup")


@routes.get("/setup/live")
@during(Stage.NOTHING)
async def dry_run(
    request: web.Request, services: Services, progress: SetupProgress
) -> web.Response:
    jobs = await Jobs.settled(services)
    demand, plan = services.demand, services.scaler.plan
    ours = (job for job in demand.work.jobs.values() if job.id in plan.waits)
    shown = heapq.nsmallest(
        _JOBS_SHOWN, ours, key=lambda job: (not plan.waits[job.id].pool, job.queued_at, job.id)
    )
    hosts = services.scaler.snapshot.hosts
    return await step_page(
        request,
        "setup_live.html",
        can_go_back=progress.wrote_host,
        runs_on=runs_on(services.settings.current),
        verdict=_verdict(services),
        waiting=[view for view in map(jobs.view, shown) if view.cause],
        problems=[f"Host {name}: {host.problem}" for name, host in hosts.items() if host.problem],
    )


@routes.post("/setup/live")
@during(Stage.NOTHING)
async def go_live(
    request: web.Request, services: Services, _progress: SetupProgress
) -> web.Response:
    await services.settings.store("autoscale", "live")
    await SetupProgress(done=True).save(services)
    return redirect(request, "/", "Stablehand is live: it starts runners for the jobs that wait.")


@routes.post("/setup/finish")
@during(Stage.NOTHING)
async def finish(
    request: web.Request, services: Services, _progress: SetupProgress
) -> web.Response:
    await SetupProgress(done=True).save(services)
    return redirect(request, "/", "Set-up is done. To go live, change autoscale under Settings.")


def _may_answer(services: Services, progress: SetupProgress) -> bool:
    """Set-up may add the first host or change one that it wrote, but no other host."""
    return progress.wrote_host or stage_of(services) is Stage.HOST


def runs_on(settings: Settings) -> str | None:
    """Return the `runs-on` line for the first pool, quoting labels that YAML would misread."""
    if not (pool := next(iter(settings.pools.values()), None)):
        return None
    labels = ["self-hosted"] * pool.default_labels + list(pool.labels)
    plain = re.compile(r"(?!(true|false|null)$)[a-z][\w.-]*", re.IGNORECASE)
    return f"runs-on: [{', '.join(x if plain.fullmatch(x) else json.dumps(x) for x in labels)}]"


def _verdict(services: Services) -> str:
    plan = services.scaler.plan
    if plan.queued:
        starts = counted(len(plan.launches), "runner")
        return f"For {counted(plan.queued, 'queued job')}, Stablehand would start {starts} now."
    if not services.demand.repos.complete:
        return "Reading the queue…"
    repos = counted(len(services.demand.repos.coverage), "repo")
    return f"No job waits for these runners in {repos}. One that does will appear here."


async def _boot_a_guest(settings: Settings) -> None:
    """Raise if the host has virtual machines, and they cannot work."""
    if not with_guests(settings):
        return
    states = await ask(settings)
    if problem := states[tables.HOST].problem:
        raise SettingsError(as_sentence(f"Virtual machines cannot run here yet: {problem}"))
    for fault in faults(await boot_guests(settings, states)):
        step = "" if fault.topic == "image" else fault.next_step  # The form is the place for that.
        raise SettingsError(f"{fault.summary} {step}".rstrip())


class _Unready(NamedTuple):
    problems: list[str]
    commands: str


async def _unready(settings: Settings) -> _Unready | None:
    """Return what root must still do before jobs can run as other users."""
    if tables.HOST not in settings.hosts:
        return None
    config = HostConfig.of(tables.HOST, settings, "")
    checks = checks_for(config.host)
    found = await checks.unfit_for_jobs(config)
    if not (problems := [f"{each.summary} {each.next_step}" for each in found]):
        return None
    if not config.host.build.user:
        raise SettingsError(problems[0])
    commands = await checks.commands_for_root(config, _own_user())
    return _Unready(problems, "\n".join(commands))


def _own_user() -> str:
    return JobUser.daemon().account.pw_name


async def _form_page(
    request: web.Request,
    machine: Survey,
    form: Mapping[str, object],
    problem: str | None = None,
    unready: _Unready | None = None,
) -> web.Response:
    return await step_page(
        request,
        "setup_host.html",
        status=400 if problem or unready else 200,
        form=form,
        problem=problem,
        unready=unready,
        machine=machine,
        own_user=_own_user(),
    )
