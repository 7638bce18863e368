"""Finds the problems of hosts, and adds the faults that the doctor found."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from app.model.host import HostState
from app.model.problem import Problem, as_sentence, error, faults, severity, warning
from app.model.units import counted
from app.planner.limits.codes import NEEDS_A_PERSON
from app.planner.result import Cause
from app.status.hosts import condition
from app.status.problems import releases
from app.status.reported import reported_by
from app.status.situation import UNPLACED, Situation
from app.status.wording import describe, next_step

PAGE = "/runners"
NAMED = 3  # A problem names at most this many folders.


def problems(situation: Situation, can_register: bool) -> Iterator[Problem]:
    yield from _hosts(situation)
    yield from _drained_pools(situation)
    if can_register:
        yield from _unfetched(situation)
    yield from releases.problems(situation)
    yield from _reported(situation)
    yield from _former_hosts(situation)
    yield from _unadopted(situation)
    yield from _found_by_doctor(situation)


def _hosts(situation: Situation) -> Iterator[Problem]:
    for name, load in situation.loads.items():
        state, subject = situation.snapshot.hosts.get(name) or HostState(), f"host {name}"
        word, detail = condition(state, load)
        lasting = [each for each in load.shortages if each.code in NEEDS_A_PERSON]
        shortages = load.shortages if word == "blocked" else lasting
        if word == "down":
            found = (f for f in faults(situation.doctor_results or ()) if f.subject == subject)
            steps = [each.next_step for each in found if each.level == "error"]
            step = steps[0] if steps else situation.settings.hosts[name].advice_when_down(name)
            yield error(subject, "down", f"Host {name} is down.", step, PAGE, _cause(detail or ""))
        elif word in ("blocked", "full") and shortages and _is_used(situation, name):
            headline, step = f"Host {name} can start no runner.", next_step(shortages[0])
            detail = _cause("; ".join(map(describe, shortages)))
            yield Problem(severity(lasting), subject, "blocked", headline, step, PAGE, detail)


def _reported(situation: Situation) -> Iterator[Problem]:
    for name, state in situation.snapshot.hosts.items():
        for problem in faults(state.report.problems):
            yield _naming_its_subject(replace(reported_by(name, problem), path=PAGE))


def _former_hosts(situation: Situation) -> Iterator[Problem]:
    standing = {runner.name for runner in situation.snapshot.runners if runner.is_standing}
    for host in situation.former_hosts:
        name, moved = host.name, host.name in situation.settings.hosts
        which = f"The earlier address of host {name}" if moved else f"The former host {name}"
        if host.problem:
            headline = f"{which} cannot be cleaned up."
            step = (
                "Stablehand keeps trying. If the host is gone for good, run "
                f"`stablehand hosts forget {name}`."
            )
            yield warning(f"host {name}", "former", headline, step, PAGE, _cause(host.problem))
        elif left := [runner for runner in host.runners if runner in standing]:
            headline = f"{which} still has {counted(len(left), 'persistent runner')}."
            detail = (
                "Such a runner is offline, keeps its folder, and counts towards its pool's `max`."
            )
            step = (
                f"Put the host back as it was, or run `stablehand runners remove {left[0]}`, "
                "and remove any other such runner too."
            )
            yield warning(f"host {name}", "former", headline, step, PAGE, detail)


def _is_used(situation: Situation, host: str) -> bool:
    settings = situation.settings
    return any(host in settings.hosts_of(pool) for pool in settings.pools.values())


def _drained_pools(situation: Situation) -> Iterator[Problem]:
    settings = situation.settings
    drained = {name for name, host in situation.snapshot.hosts.items() if host.drained}
    stranded = defaultdict(list)
    for name, pool in settings.pools.items():
        if drained.issuperset(hosts := settings.hosts_of(pool)):
            stranded[hosts[0]].append(name)
    level = severity(Cause.HOST_DOWN in situation.queue.causes)
    for host, pools in stranded.items():
        headline = f"Host {host} is drained."
        detail = f"No other host can start a runner for {', '.join(pools)}."
        step = f"Run `stablehand hosts resume {host}`."
        yield Problem(level, f"host {host}", "drained", headline, step, PAGE, detail)


def _unfetched(situation: Situation) -> Iterator[Problem]:
    for host, reason in situation.unfetched.items():
        has_none = situation.snapshot.hosts.get(host, HostState()).report.preparing
        headline = f"The runner for host {host} was not fetched."
        step = "Stablehand keeps trying. Check the network, and the host's image if it has one."
        detail = str(reason.values["error"])
        yield Problem(severity(has_none), f"host {host}", "package", headline, step, PAGE, detail)


def _unadopted(situation: Situation) -> Iterator[Problem]:
    # Until the repos have been listed, every runner seems to belong to an unknown repo.
    listed = situation.complete or situation.snapshot.coverage
    reasons = [each for each in situation.unadopted if listed or each.code != UNPLACED]
    if reasons:
        headline = f"{counted(len(reasons), 'runner folder')} cannot be adopted."
        detail = " ".join(as_sentence(describe(each)) for each in reasons[:NAMED])
        step = "Correct `runner_dirs`, let the daemon read the folder, or install the App there."
        yield warning("runners", "unadopted", headline, step, PAGE, detail)


def _found_by_doctor(situation: Situation) -> Iterator[Problem]:
    down = {f"host {name}" for name, host in situation.snapshot.hosts.items() if host.problem}
    for problem in faults(situation.doctor_results or ()):
        if problem.subject not in ("webhook", *down):
            yield _naming_its_subject(problem)


def _naming_its_subject(problem: Problem) -> Problem:
    """Put the host or pool in the headline, because alerts and pages show the headline alone."""
    kind, _, name = problem.subject.partition(" ")
    if kind not in ("host", "pool"):
        return problem
    return replace(problem, headline=f"{kind.capitalize()} {name}: {problem.headline}")


def _cause(clause: str) -> str:
    """Make a sentence of a backend's clause, without capitalizing a name or path at its start."""
    return as_sentence(clause if clause[:1].isupper() else f"The cause: {clause}")
