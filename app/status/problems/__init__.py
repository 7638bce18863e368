"""The one list of problems, as a pure function. Each fault is on it once, by its cause."""

from app.status.problem import Problem
from app.status.problems import daemon, github, hosts, runners, waits
from app.status.situation import Situation


def problems(situation: Situation) -> list[Problem]:
    """Errors first, and among those a cause before what may follow from it."""
    breakdowns = list(daemon.breakdowns(situation.stalled, situation.database_error))
    outages = list(github.outages(situation))
    can_register = not (breakdowns or outages)  # or else a failed launch says nothing new
    found = [
        *breakdowns,
        *outages,
        *github.problems(situation),
        *hosts.problems(situation, can_register),
        *runners.problems(situation, can_register),
    ]
    found += waits.problems(situation, explained=any(each.level == "error" for each in found))
    found += [*daemon.problems(situation), *github.webhook(situation)]
    first_of_each = {each.key: each for each in reversed(found)}
    return sorted(
        (each for each in found if first_of_each[each.key] is each),
        key=lambda each: each.level != "error",
    )
