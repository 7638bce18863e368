"""Makes rows for the runners that a host shows and this daemon did not launch, without I/O."""

from dataclasses import replace

from app.model.directory import RepoDirectory
from app.model.instance import Adopted, Instance, Phase
from app.model.reason import because
from app.model.runner import UNKNOWN_TARGET, Runner, State, Wanted
from app.model.spec import Lifecycle, RunnerSpec


def recovered(instance: Instance, pool: str | None, host: str, now: float) -> Runner:
    """Return a row for a runner of ours whose row was lost.

    The settings that the runner was made from are unknown, so it is marked for removal.
    """
    spec = RunnerSpec(
        Lifecycle.PERSISTENT if instance.folder else Lifecycle.EPHEMERAL, UNKNOWN_TARGET, ()
    )
    runner = Runner(instance.name, pool, host, spec, State.RETIRING, now, now)
    return runner.wanting(Wanted.REMOVED, now, because("recovered"))


def adopted(
    found: Adopted, host: str, known: Runner | None, directory: RepoDirectory, now: float
) -> Runner | None:
    """Return a hand-registered runner's row, or None if the App is not installed at its target.

    A runner's folder keeps the old URL after a repo is renamed, so a target that is already known
    wins over the URL.
    """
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
    spec = RunnerSpec(Lifecycle.ADOPTED, target, ())
    runner = Runner(found.name, None, host, spec, State.OFFLINE, found.created_at, now)
    return replace(runner, github_id=found.github_id, folder=found.folder)


def instance_of(found: Adopted) -> Instance:
    phase = Phase.LISTENING if found.listening else Phase.EXITED
    return Instance(found.name, Phase.WORKING if found.working else phase, listened=found.listening)
