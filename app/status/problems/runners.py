"""Finds runners that fail to start, hang, die, go offline, or cannot be removed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from app.model.instance import IncidentType
from app.model.problem import TWIN, Problem, as_sentence, severity, warning
from app.model.runner import EventCode, Runner, State, Step
from app.model.spec import Lifecycle
from app.model.units import counted, duration_text
from app.planner.result import Cause
from app.status.outcomes import of_shortage
from app.status.situation import Situation
from app.status.wording import describe

PAGE = "/runners"
SLOW_START = 90.0
OFFLINE_GRACE = 10.0  # A runner that updates itself is offline for a moment.
FAILURES = 3  # A step becomes a problem once it has failed this many times in a row.
# A runner must be seen running elsewhere this many times to prove a twin. That takes nearly a
# minute, which gives GitHub time to notice a runner that has merely died.
SIGHTINGS = 6
NAMED = 3  # A problem names at most this many runners.
_SHORTAGES = {
    "out-of-memory": "ran out of memory",
    IncidentType.OVER_SIZE: "had to be ended for using too much memory",
    IncidentType.CAUSED_PRESSURE: "used too much memory",
    IncidentType.WITHIN_SIZE: "lost a process when the machine ran out of memory",
    IncidentType.PROCESSES: "had to be ended for starting too many processes",
}


def problems(situation: Situation, can_register: bool) -> Iterator[Problem]:
    yield from _twin(situation)
    yield from _failing_launches(situation, can_register)
    yield from _slow_starts(situation)
    yield from _shortages(situation)
    yield from _deaths(situation)
    yield from _offline(situation)
    if can_register:
        yield from _failing_steps(situation)


def _twin(situation: Situation) -> Iterator[Problem]:
    unreached = {host.name for host in situation.former_hosts if host.problem}
    elsewhere = (
        runner.name
        for runner in situation.snapshot.runners
        if runner.host not in unreached
        for failure in runner.failures.values()
        if failure.reason.code == EventCode.RUNS_ELSEWHERE and failure.count >= SIGHTINGS
    )
    if name := situation.twins_runner or next(elsewhere, None):
        detail = (
            f"Runner {name} bears that id and has been running, but not for this daemon. "
            "Neither daemon removes the other's runners."
        )
        yield replace(TWIN, detail=detail)


def _failing_launches(situation: Situation, can_register: bool) -> Iterator[Problem]:
    snapshot, settings = situation.snapshot, situation.settings
    for (pool, where), backoff in snapshot.backoffs.items():
        if pool not in settings.pools or backoff.error.code == EventCode.NOT_FETCHED:
            continue
        if isinstance(where, str) and where in settings.hosts:
            topic, headline = f"launch:{where}", f"Runners of pool {pool} fail to start on {where}."
        elif not isinstance(where, str) and can_register:
            target = snapshot.directory.name_of(where)
            topic, headline = "register", f"GitHub registers no runner of pool {pool} for {target}."
        else:
            continue
        serious = backoff.failures > 1 or Cause.LAUNCH_FAILING in situation.queue.causes
        yield Problem(
            severity(serious),
            f"pool {pool}",
            topic,
            headline,
            _try_now(pool),
            PAGE,
            as_sentence(describe(backoff.error)),
            since=backoff.since or None,
            output=backoff.output,
            retry_pool=pool,
        )


def _try_now(pool: str) -> str:
    return f"Put that right, then run `stablehand try {pool}`. Queued jobs also cause a new try."


def _slow_starts(situation: Situation) -> Iterator[Problem]:
    """A hanging start gets the key of a failed launch, because it will soon become one."""
    starting = defaultdict(list)
    for runner in situation.snapshot.runners:
        # An operator whose runners start slowly, as virtual machines can, raises `start_timeout`.
        section = situation.settings.hosts.get(runner.host)
        patience = max(SLOW_START, 0.3 * section.start_timeout if section else 0)
        slow = runner.state is State.STARTING and situation.now - runner.state_since >= patience
        if slow and runner.pool and not runner.leaving:
            starting[runner.pool, runner.host].append(runner)
    for (pool, host), runners in starting.items():
        first = min(runners, key=lambda runner: runner.state_since)
        headline = f"Runners of pool {pool} hang at start on {host}."
        detail = (
            f"{counted(len(runners), 'runner')} "
            f"had not connected after {duration_text(situation.now - first.state_since, 1)}."
        )
        step = (
            f"Run `stablehand runners logs {first.name}`, and check that {host} can reach GitHub."
        )
        yield warning(
            f"pool {pool}", f"launch:{host}", headline, step, PAGE, detail, since=first.state_since
        )


def _shortages(situation: Situation) -> Iterator[Problem]:
    """The job is over by now, so the alert does not wait to see whether the problem lasts."""
    alike = defaultdict(list)
    for each in situation.shortages:
        alike[each.host, each.incident.kind if each.incident else "out-of-memory"].append(each)
    for (host, kind), shortages in alike.items():
        latest, job = shortages[-1], shortages[-1].job
        detail, step, _ = of_shortage(latest.incident, host)
        repo = job and situation.snapshot.directory.repos.get(job.repo_id)
        which = f"{job.name} of {repo.name}" if job and repo else f"on runner {latest.runner}"
        headline = f"{counted(len(shortages), 'job')} on {host} {_SHORTAGES[kind]}."
        named = f"{'The latest' if shortages[1:] else 'It'} was {which}."
        yield warning(
            f"host {host}",
            kind,
            headline,
            step,
            f"/jobs/{job.id}" if job else PAGE,
            f"{named} {detail}" if latest.incident else named,
            since=shortages[0].at,
            overdue=True,
            lapses=True,
        )


def _deaths(situation: Situation) -> Iterator[Problem]:
    explained = {each.runner for each in situation.shortages if each.incident}
    for (pool, host), row in situation.deaths.items():
        if not (deaths := [death for death in row if death.runner not in explained]):
            continue
        latest, subject = deaths[-1], f"pool {pool}" if pool else f"host {host}"
        runners = f"{counted(len(deaths), 'runner')}{f' of pool {pool}' if pool else ''}"
        headline = f"{runners} died in mid-job on {host}."
        detail = f"{latest.runner}: {describe(latest.reason)}"
        step = f"Run `stablehand runners logs {latest.runner}`, and re-run the job on GitHub."
        level, since = severity(len(deaths) > 1), deaths[0].at
        yield Problem(
            level, subject, f"deaths:{host}", headline, step, PAGE, detail, since, lapses=True
        )


def _offline(situation: Situation) -> Iterator[Problem]:
    def is_meant_to_listen(runner: Runner) -> bool:
        return runner.kind is not Lifecycle.EPHEMERAL and runner.in_service

    for host, runners in _by_host(situation, is_meant_to_listen).items():
        offline = [
            runner
            for runner in runners
            if runner.state in (State.OFFLINE, State.UNREGISTERED)
            and situation.now - runner.state_since >= OFFLINE_GRACE
            and (runner.pool, host) not in situation.snapshot.backoffs
        ]
        if offline:
            are = "is" if len(offline) == 1 else "are"
            headline = (
                f"{len(offline)} of {counted(len(runners), 'runner')} on {host} {are} offline."
            )
            level = severity(2 * len(offline) > len(runners))
            since = min(runner.state_since for runner in offline)
            detail, step = _named(offline), _revival(offline[0])
            yield Problem(level, f"host {host}", "offline", headline, step, PAGE, detail, since)


def _revival(runner: Runner) -> str:
    if runner.kind is not Lifecycle.ADOPTED:
        return f"Run `stablehand runners logs {runner.name}`, or remove it and add another."
    if runner.state is State.UNREGISTERED:
        return f"Register the runner in {runner.folder} again, or take it out of `runner_dirs`."
    return f"Run `./svc.sh start` in {runner.folder}, and in any other offline runner's folder."


def _failing_steps(situation: Situation) -> Iterator[Problem]:
    """Report steps that keep failing on a runner.

    Failed launches are skipped, because they are reported for their pool. So are dead runners that
    GitHub still calls busy, because GitHub releases those by itself.
    """

    def errors(runner: Runner) -> list[str]:
        return [
            describe(failure.reason)
            for step, failure in runner.failures.items()
            if step not in (Step.REGISTER, Step.START)
            and failure.count >= FAILURES
            and failure.reason.code not in (EventCode.STILL_BUSY, EventCode.RUNS_ELSEWHERE)
        ]

    for host, runners in _by_host(situation, errors).items():
        headline = f"{counted(len(runners), 'runner')} on {host} cannot be managed."
        detail = f"{runners[0].name}: {as_sentence(errors(runners[0])[-1])}"
        step = "Stablehand keeps trying. `stablehand runners` shows each error and its next try."
        yield warning(f"host {host}", "stuck", headline, step, PAGE, detail)


def _by_host(situation: Situation, keep: Callable[[Runner], object]) -> dict[str, list[Runner]]:
    """Group the runners that pass `keep` by host. Skip silent hosts, whose states may be stale."""
    hosts, found = situation.snapshot.hosts, defaultdict(list)
    for runner in filter(keep, situation.snapshot.runners):
        if runner.host in hosts and hosts[runner.host].lists_runners:
            found[runner.host].append(runner)
    return found


def _named(runners: list[Runner]) -> str:
    names = ", ".join(runner.name for runner in runners[:NAMED])
    more = f" and {len(runners) - NAMED} more" if runners[NAMED:] else ""
    return f"{'They are' if runners[1:] else 'It is'} {names}{more}."
