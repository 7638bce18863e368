"""Problems of the daemon itself: its loops, its database, its settings, hooks and alerts."""

from collections.abc import Iterator, Sequence

from app.model.health import ErrorKind, ErrorReport
from app.settings import ProcessHost
from app.status.problem import Problem, as_sentence, error, problem, severity, warning
from app.status.situation import Situation
from app.version import RESTART

_DATABASE = {
    ErrorKind.DATABASE_FULL: (
        "The database's disk is full.",
        "Free some space there. The daemon notices by itself.",
    ),
    ErrorKind.DATABASE_DAMAGED: (
        "The database is damaged.",
        "Stop the daemon, and restore a backup. docs/operations.md has the steps.",
    ),
    ErrorKind.DATABASE_LOST: (
        "The database is gone, so nothing can be stored.",
        "If it was only moved, move it back. Otherwise stop the daemon, run `stablehand restore` "
        "if you have a backup, and start it again. Running jobs are spared.",
    ),
    ErrorKind.DATABASE: (
        "The database cannot be used.",
        "Check the file's disk and permissions. The daemon notices a repair by itself.",
    ),
}


def breakdowns(stalled: Sequence[str], database: ErrorReport | None) -> Iterator[Problem]:
    """What keeps the daemon from working at all. These fail `/healthz`."""
    if database:
        headline, step = _DATABASE[database.kind]
        summary = f"{headline} {database.sentence}"
        yield error("database", "failing", summary, step, "/doctor", since=database.since)
    if stalled:
        summary = f"Stablehand is stuck: no progress in {', '.join(stalled)}."
        step = "Read the log, then restart it. Running jobs are spared."
        yield error("daemon", "stalled", summary, step, "/doctor")


def problems(situation: Situation) -> Iterator[Problem]:
    for each in situation.not_in_force:
        level = severity(each.is_error)
        yield problem(level, "settings", each.key, each.summary, each.next_step, "/settings")
    if situation.is_outdated:
        summary = "Another version of Stablehand has been installed since the daemon started."
        yield warning("daemon", "outdated", summary, RESTART, "/doctor")
    if situation.hooks_problem:
        summary = f"The job hooks cannot be looked after. {as_sentence(situation.hooks_problem)}"
        step = "Put that right, or choose another `admission.dir`."
        yield warning("hooks", "folder", summary, step, "/runners")
    yield from _unfinished_set_up(situation)
    for receiver, report in situation.alert_errors.items():
        step = "Check that it is up, and its address. `stablehand alerts test` tries it now."
        yield warning("alerts", receiver, report.sentence, step, "/doctor", since=report.since)


def _unfinished_set_up(situation: Situation) -> Iterator[Problem]:
    settings = situation.settings
    if not situation.has_app:
        summary = "Stablehand is not connected to GitHub."
        step = "Run `stablehand open`, and create its App."
        yield error("credentials", "none", summary, step, "/setup")
    adopts = any(isinstance(h, ProcessHost) and h.runner_dirs for h in settings.hosts.values())
    if not (settings.pools or adopts or situation.snapshot.runners):
        summary = "There is no pool, so no runner can start."
        step = "Add a host and a pool to the config file."
        yield warning("pools", "none", summary, step, "/settings")
    if settings.pools and settings.autoscale != "live":
        mode = "This is a dry run" if settings.autoscale == "dry-run" else "Autoscaling is off"
        summary = f"{mode}, so no runner will start."
        step = "Run `stablehand settings set autoscale live` when you are ready."
        yield warning("pools", "not-live", summary, step, "/settings#autoscale")
