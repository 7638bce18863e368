"""Finds the problems of the daemon itself: its loops, database, settings, hooks and alerts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from app.model.problem import Problem, as_sentence, error, warning
from app.status.situation import Situation
from app.version import RESTART


def breakdowns(stalled: Sequence[str], database: Problem | None) -> Iterator[Problem]:
    """Yield the problems that keep the daemon from working at all. They make `/healthz` fail."""
    if database:  # All database failures share one key, because one kind often turns into another.
        yield replace(database, topic="failing")
    if stalled:
        headline = f"Stablehand is stuck: no progress in {', '.join(stalled)}."
        step = "Read the log, then restart the daemon. Running jobs are spared."
        yield error("daemon", "stalled", headline, step)


def problems(situation: Situation) -> Iterator[Problem]:
    yield from situation.not_in_force
    if situation.is_outdated:
        headline = "Another version of Stablehand has been installed since the daemon started."
        yield warning("daemon", "outdated", headline, RESTART)
    if situation.hooks_problem:
        headline = "The daemon cannot maintain the job hooks' folder."
        step = "Put that right, or choose another `admission.dir`."
        detail = as_sentence(situation.hooks_problem)
        yield warning("hooks", "folder", headline, step, "/runners", detail)
    yield from _unfinished_set_up(situation)
    yield from situation.alert_errors.values()


def _unfinished_set_up(situation: Situation) -> Iterator[Problem]:
    settings = situation.settings
    if not situation.has_app:
        headline = "Stablehand is not connected to GitHub."
        step = "Run `stablehand open`, and create its App."
        yield error("credentials", "none", headline, step, "/setup")
    adopts = any(host.adopted_dirs for host in settings.hosts.values())
    if not (settings.pools or adopts or situation.snapshot.runners):
        headline = "There is no pool, so no runner can start."
        step = "Add a host and a pool to the config file."
        yield warning("pools", "none", headline, step, "/settings")
    if settings.pools and settings.autoscale != "live":
        mode = "This is a dry run" if settings.autoscale == "dry-run" else "Autoscaling is off"
        headline = f"{mode}, so no runner will start."
        step = "Run `stablehand settings set autoscale live` when you are ready."
        yield warning("pools", "not-live", headline, step, "/settings#autoscale")
