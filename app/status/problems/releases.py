"""Finds releases of the runner that a host cannot use, or that GitHub will soon refuse."""

from collections.abc import Iterator
from datetime import UTC, datetime

from app.model.host import CutOff
from app.model.problem import Problem, as_sentence, severity, warning
from app.status.situation import Situation

PAGE = "/runners"
WARN_AHEAD = 14 * 86400.0


def problems(situation: Situation) -> Iterator[Problem]:
    for host, state in situation.snapshot.hosts.items():
        if rejected := state.report.rejected:
            headline = (
                f"Runner {rejected.version} cannot be used on host {host}, which keeps running "
                f"jobs with {rejected.serving}."
            )
            detail = f"The cause: {as_sentence(rejected.cause)}"
            step = (
                "Stablehand tries that release, or any newer one, again every few minutes. "
                f'To stop that, set `hosts.{host}.runner_version = "{rejected.serving}"`.'
            )
            yield warning(f"host {host}", "release", headline, step, PAGE, detail)
    for cut_off in situation.cut_offs:
        if cut_off.at is None or cut_off.at - situation.now <= WARN_AHEAD:
            yield _cut_off(cut_off, situation)


def _cut_off(cut_off: CutOff, situation: Situation) -> Problem:
    host, newest = cut_off.host, cut_off.newest
    has_passed = cut_off.at is not None and cut_off.at <= situation.now
    when = "30 days after a newer release"
    if cut_off.at is not None:
        when = f"on {datetime.fromtimestamp(cut_off.at, UTC):%Y-%m-%d}"
    user = f"pool {cut_off.pool}'s image on host {host}" if cut_off.pool else f"host {host}"
    headline = (
        f"GitHub {'stopped' if has_passed else 'stops'} giving jobs to runner {cut_off.version} "
        f"{when}, and {user} runs that version."
    )
    settings = situation.settings.hosts.get(host)
    if cut_off.pool:
        step = f"Rebuild the image with runner {newest}. This clears when a runner starts from it."
    elif settings and settings.runner_version == cut_off.version:
        step = f'Set `hosts.{host}.runner_version` to "{newest}", or remove it.'
    else:
        step = f"Give the host what runner {newest} needs. Another of its problems says what."
    topic = f"cut-off:{cut_off.pool}" if cut_off.pool else "cut-off"
    detail = f"The newest is {newest}."
    return Problem(severity(has_passed), f"host {host}", topic, headline, step, PAGE, detail)
