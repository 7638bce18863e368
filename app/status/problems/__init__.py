"""Computes the list of problems, without I/O. A fault is listed once, and not its consequences."""

from app.model.problem import Problem, has_error
from app.status.problems import daemon, github, hosts, runners, waits
from app.status.situation import Situation


def problems(situation: Situation) -> list[Problem]:
    """Return the errors before the warnings, and each cause before its possible consequences."""
    breakdowns = list(daemon.breakdowns(situation.stalled, situation.database_error))
    outages = list(github.outages(situation))
    can_register = not (breakdowns or outages)  # Otherwise failed launches are no surprise.
    found = [
        *breakdowns,
        *outages,
        *github.problems(situation),
        *hosts.problems(situation, can_register),
        *runners.problems(situation, can_register),
    ]
    found += waits.problems(situation, explained=has_error(found))
    found += [*daemon.problems(situation), *github.webhook(situation)]
    first_of_each = {each.key: each for each in reversed(found)}
    return sorted(
        (each for each in found if first_of_each[each.key] is each),
        key=lambda each: each.level != "error",
    )
