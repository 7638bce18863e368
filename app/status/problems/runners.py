"""Problems of runners: they fail to start, hang, die, go offline, or cannot be removed."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from app.model.instance import IncidentKind
from app.model.runner import Runner, State, Step
from app.model.spec import Kind
from app.model.units import counted, duration_text
from app.planner.result import Cause
from app.status.outcomes import of_shortage
from app.status.problem import Problem, as_sentence, error, problem, severity, warning
from app.status.situation import Situation
from app.status.wording import describe

PAGE = "/runners"
SLOW_START = 90.0
OFFLINE_GRACE = 10.0  # a runner that updates itself is offline for a moment
FAILURES = 3  # of one step in a row
SIGHTINGS = 6  # These take nearly a minute, in which GitHub notices a runner that has just died.
NAMED = 3  # runners in one sentence
_SHORTAGES = {
    "out-of-memory": "ran out of memory",
    IncidentKind.OVER_SIZE: "had to be ended for using too much memory",
    IncidentKind.CAUSED_PRESSURE: "used too much memory",
    IncidentKind.WITHIN_SIZE: "lost a process when the machine ran out of memory",
    IncidentKind.PROCESSES: "had to be ended for starting too many processes",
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
        if failure.reason.code == "runs-elsewhere" and failure.count >= SIGHTINGS
    )
    if name := situation.twins_runner or next(elsewhere, None):
        summary = (
            "This daemon seems to have a twin, which is another daemon with its installation id. "
            f"Runner {name} bears that id and has been running, but not for this daemon. "
            "Neither removes the other's runners."
        )
        step = (
            "Stop one of the two. To keep both, stop the restored one, delete `install-id` in its "
            "`state_dir`, and start it again. If the other has gone, end the runners that it left."
        )
        yield error("daemon", "twin", summary, step, PAGE)


def _failing_launches(situation: Situation, can_register: bool) -> Iterator[Problem]:
    snapshot, settings = situation.snapshot, situation.settings
    for (pool, where), backoff in snapshot.backoffs.items():
        if pool not in settings.pools or backoff.error.code == "not-fetched":
            continue
        if isinstance(where, str) and where in settings.hosts:
            topic, headline = f"launch:{where}", f"Runners of pool {pool} fail to start on {where}."
        elif not isinstance(where, str) and can_register:
            target = snapshot.directory.name_of(where)
            topic, headline = "register", f"GitHub registers no runner of pool {pool} for {target}."
        else:
            continue
        serious = backoff.failures > 1 or Cause.LAUNCH_FAILING in situation.queue.causes
        yield problem(
            severity(serious),
            f"pool {pool}",
            topic,
            f"{headline} {as_sentence(describe(backoff.error))}",
            _try_now(pool),
            PAGE,
            since=backoff.since or None,
            output=backoff.output,
            retry_pool=pool,
        )


def _try_now(pool: str) -> str:
    return f"Put that right, then run `stablehand try {pool}`. Queued jobs retry it by themselves."


def _slow_starts(situation: Situation) -> Iterator[Problem]:
    """Under the key that their failure will have, since it is the same fault."""
    starting = defaultdict(list)
    for runner in situation.snapshot.runners:
        slow = runner.state is State.STARTING and situation.now - runner.state_since >= SLOW_START
        if slow and runner.pool and not runner.leaving:
            starting[runner.pool, runner.host].append(runner)
    for (pool, host), runners in starting.items():
        first = min(runners, key=lambda runner: runner.state_since)
        summary = (
            f"Runners of pool {pool} hang at start on {host}. {counted(len(runners), 'runner')} "
            f"had not connected after {duration_text(situation.now - first.state_since, 1)}."
        )
        step = (
            f"Run `stablehand runners logs {first.name}`, and check that {host} can reach GitHub."
        )
        yield warning(
            f"pool {pool}", f"launch:{host}", summary, step, PAGE, since=first.state_since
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
        summary = f"{headline} {'The latest' if shortages[1:] else 'It'} was {which}."
        yield warning(
            f"host {host}",
            kind,
            f"{summary} {detail}" if latest.incident else summary,
            step,
            f"/jobs/{job.id}" if job else PAGE,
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
        summary = (
            f"{counted(len(deaths), 'runner')}{f' of pool {pool}' if pool else ''} died in mid-job "
            f"on {host}. {latest.runner}: {describe(latest.reason)}"
        )
        step = f"Run `stablehand runners logs {latest.runner}`, and re-run the job on GitHub."
        level, since = severity(len(deaths) > 1), deaths[0].at
        yield problem(
            level, subject, f"deaths:{host}", summary, step, PAGE, since=since, lapses=True
        )


def _offline(situation: Situation) -> Iterator[Problem]:
    def is_meant_to_listen(runner: Runner) -> bool:
        return runner.kind is not Kind.EPHEMERAL and runner.in_service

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
            summary = (
                f"{len(offline)} of {counted(len(runners), 'runner')} on {host} {are} offline."
            )
            level = severity(2 * len(offline) > len(runners))
            since = min(runner.state_since for runner in offline)
            summary, step = f"{summary} {_named(offline)}", _revival(offline[0])
            yield problem(level, f"host {host}", "offline", summary, step, PAGE, since=since)


def _revival(runner: Runner) -> str:
    if runner.kind is not Kind.ADOPTED:
        return f"Run `stablehand runners logs {runner.name}`, or remove it and add another."
    if runner.state is State.UNREGISTERED:
        return f"Register the one in {runner.folder} again, or take it out of `runner_dirs`."
    return f"Run `./svc.sh start` in {runner.folder}, and likewise for any other."


def _failing_steps(situation: Situation) -> Iterator[Problem]:
    """A failed launch is its pool's trouble, and GitHub lets go of a dead runner by itself."""

    def errors(runner: Runner) -> list[str]:
        return [
            describe(failure.reason)
            for step, failure in runner.failures.items()
            if step not in (Step.REGISTER, Step.START)
            and failure.count >= FAILURES
            and failure.reason.code not in ("still-busy", "runs-elsewhere")
        ]

    for host, runners in _by_host(situation, errors).items():
        summary = f"{counted(len(runners), 'runner')} on {host} cannot be managed."
        summary += f" {runners[0].name}: {as_sentence(errors(runners[0])[-1])}"
        step = "It is retried by itself. `stablehand runners` shows each error and its next try."
        yield warning(f"host {host}", "stuck", summary, step, PAGE)


def _by_host(situation: Situation, keep: Callable[[Runner], object]) -> dict[str, list[Runner]]:
    """Of hosts that answer. What the others last showed is no news."""
    hosts, found = situation.snapshot.hosts, defaultdict(list)
    for runner in filter(keep, situation.snapshot.runners):
        if runner.host in hosts and hosts[runner.host].lists_runners:
            found[runner.host].append(runner)
    return found


def _named(runners: list[Runner]) -> str:
    names = ", ".join(runner.name for runner in runners[:NAMED])
    more = f" and {len(runners) - NAMED} more" if runners[NAMED:] else ""
    return f"{'They are' if runners[1:] else 'It is'} {names}{more}."
