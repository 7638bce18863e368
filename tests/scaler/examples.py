"""Builds a runner's row and what is seen of it, for worked examples of the reconciler's rules."""

from dataclasses import fields

from app.github.payloads import Registered
from app.model.directory import Target
from app.model.instance import Instance, Phase
from app.model.job import Job, Status
from app.model.reason import because
from app.model.runner import Event, Presence, Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.scaler.runners.observe import RunnerListing, RunnerObservation

NOW = 10_000.0
EARLIER = NOW - 1000
TARGET = Target("repo", 1)
NOT_LISTED = RunnerListing(TARGET, None)


def spec(kind, **changes):
    return RunnerSpec(**{"kind": kind, "target": TARGET, "labels": ("build",), **changes})


def row(kind, state=State.IDLE, **changes):
    """Return a runner that has long been in `state`, and that GitHub lists as online."""
    usual = {
        "spec": spec(kind),
        "created_at": EARLIER,
        "state_since": EARLIER,
        "github_id": 5,
        "presence": Presence.ONLINE,
        "presence_since": EARLIER,
    }
    return Runner("r", "pool", "host", state=state, **usual | changes)


def ephemeral(state=State.IDLE, **changes):
    return row(Lifecycle.EPHEMERAL, state, **changes)


def persistent(state=State.IDLE, **changes):
    return row(Lifecycle.PERSISTENT, state, **changes)


def adopted(state=State.IDLE, **changes):
    return row(Lifecycle.ADOPTED, state, **changes)


def shown(phase, **details):
    return Instance("r", phase, **details)


LISTENING, WORKING = shown(Phase.LISTENING, listened=True), shown(Phase.WORKING, took_job=True)


def seen(runner, instance=LISTENING, **facts):
    """Return an observation in which the settings still ask for the runner as it is."""
    return RunnerObservation(NOW, instance=instance, **{"desired": runner.spec, **facts})


def listed(*labels, status="online", target=TARGET):
    labels = [{"name": label} for label in labels]
    found = Registered(id=6, name="r", status=status, busy=False, labels=labels)
    return RunnerListing(target, found)


def job(id=7, started_at=NOW):
    return Job(id, 1, 1, "test", (), Status.IN_PROGRESS, EARLIER, started_at=started_at)


def entered(state):
    return {"state": state, "state_since": NOW}


def noted(code, verb=None, /, **values):
    return {"events": (Event(NOW, because(code, **values), verb),)}


def changes(before, after):
    """Return every field of the row that has changed, so that an example misses no side effect."""
    new = {field.name: getattr(after, field.name) for field in fields(Runner)}
    return {name: value for name, value in new.items() if value != getattr(before, name)}
