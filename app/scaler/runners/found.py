"""Rows for runners that a host shows, and that this daemon did not launch. Pure."""

from dataclasses import replace

from app.model.directory import RepoDirectory
from app.model.instance import Adopted, Instance
from app.model.job import Job
from app.model.reason import because
from app.model.runner import UNKNOWN_TARGET, Presence, Runner, State, Wanted
from app.model.spec import Kind, RunnerSpec
from app.scaler.runners.observe import RunnerListing


def recovered(instance: Instance, pool: str | None, host: str, now: float) -> Runner:
    """One of ours whose row was lost. What it was made from is unknown, so it has to go."""
    spec = RunnerSpec(Kind.PERSISTENT if instance.folder else Kind.EPHEMERAL, UNKNOWN_TARGET, ())
    runner = Runner(instance.name, pool, host, spec, State.RETIRING, now, now)
    return runner.wanting(Wanted.REMOVED, now, because("recovered"))


def adopted(
    found: Adopted, host: str, known: Runner | None, directory: RepoDirectory, now: float
) -> Runner | None:
    """None if the App is not installed where it is registered. A folder keeps the address of its
    registration even after a rename, so a target that is known is kept."""
    if known and (known.github_id, known.name) != (found.github_id, found.name):
        known = None
    target = known.target if known and directory.owner(known.target) else None
    target = target or directory.target_named(
        found.github_url.split("/", 3)[-1].strip("/").removesuffix(".git")
    )
    if known:
        return replace(known, host=host, spec=replace(known.spec, target=target or known.target))
    if target is None:
        return None
    spec = RunnerSpec(Kind.ADOPTED, target, ())
    runner = Runner(found.name, None, host, spec, State.OFFLINE, found.created_at, now)
    return replace(runner, github_id=found.github_id, folder=found.folder)


def observe_adopted(
    runner: Runner, found: Adopted, listing: RunnerListing | None, job: Job | None, now: float
) -> Runner:
    """It is shown and counted, but never started, stopped or reconfigured."""
    if listing:
        runner = runner.listed_as(listing.presence, now)
    if listing and listing.found:
        runner = replace(runner, spec=replace(runner.spec, labels=listing.found.labels))
    if found.working:
        if runner.state is not State.BUSY:
            runner = replace(runner, last_job_at=now, job_id=None)
        return replace(runner.entered(State.BUSY, now), job_id=job.id if job else runner.job_id)
    if runner.presence is Presence.ABSENT:
        return runner.entered(State.UNREGISTERED, now)
    online = found.listening and runner.presence is not Presence.OFFLINE
    return runner.entered(State.IDLE if online else State.OFFLINE, now)
