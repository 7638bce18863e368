"""Problems of hosts, and what the doctor found."""

from collections import defaultdict
from collections.abc import Iterator
from zlib import crc32

from app.model.host import HostState
from app.model.units import counted
from app.planner.result import Cause
from app.status.doctor.hosts import fix_for
from app.status.hosts import condition
from app.status.problem import Problem, as_sentence, error, problem, severity, warning
from app.status.problems import releases
from app.status.situation import Situation
from app.status.wording import describe, next_step

PAGE = "/runners"
NAMED = 3  # folders in one summary

# These do not pass when a job ends.
_OUT_OF_SPACE = ("disk", "disk-other", "inodes", "disk-read-only", "engine-full")


def problems(situation: Situation, can_register: bool) -> Iterator[Problem]:
    yield from _hosts(situation)
    yield from _drained_pools(situation)
    if can_register:
        yield from _unfetched(situation)
    yield from releases.problems(situation)
    yield from _notices(situation)
    yield from _former_hosts(situation)
    yield from _unadopted(situation)
    yield from _doctors_findings(situation)


def _hosts(situation: Situation) -> Iterator[Problem]:
    for name, load in situation.loads.items():
        state, subject = situation.snapshot.hosts.get(name) or HostState(), f"host {name}"
        word, detail = condition(state, load)
        lasting = [each for each in load.shortages if each.code in _OUT_OF_SPACE]
        shortages = load.shortages if word == "blocked" else lasting
        if word == "down":
            found = (f for f in situation.findings or () if f.check == subject)
            fixes = [finding.fix for finding in found if finding.level == "problem"]
            step = fixes[0] if fixes else fix_for(name, situation.settings.hosts[name])
            summary = f"Host {name} is down. {_opening(detail or '')}"
            yield error(subject, "down", summary, step, PAGE)
        elif word in ("blocked", "full") and shortages and _is_used(situation, name):
            summary = (
                f"Host {name} can start no runner. {_opening('; '.join(map(describe, shortages)))}"
            )
            yield problem(
                severity(lasting), subject, "blocked", summary, next_step(shortages[0]), PAGE
            )


def _notices(situation: Situation) -> Iterator[Problem]:
    for name, state in situation.snapshot.hosts.items():
        for notice in state.report.notices:
            topic = f"notice:{crc32(notice.key.encode(errors='replace')):08x}"
            summary = f"Host {name}: {notice.summary}"
            yield warning(f"host {name}", topic, summary, notice.next_step, PAGE)


def _former_hosts(situation: Situation) -> Iterator[Problem]:
    standing = {runner.name for runner in situation.snapshot.runners if runner.is_standing}
    for host in situation.former_hosts:
        name, moved = host.name, host.name in situation.settings.hosts
        which = f"The earlier address of host {name}" if moved else f"The former host {name}"
        if host.problem:
            summary = f"{which} cannot be cleaned up. {_opening(host.problem)}"
            step = f"It is retried. If it is gone for good, run `stablehand hosts forget {name}`."
            yield warning(f"host {name}", "former", summary, step, PAGE)
        elif left := [runner for runner in host.runners if runner in standing]:
            summary = (
                f"{which} still has {counted(len(left), 'persistent runner')}. Such a runner is "
                "offline, keeps its folder, and counts towards its pool's `max`."
            )
            step = (
                f"Put the host back as it was, or run `stablehand runners remove {left[0]}`, "
                "and likewise for any other."
            )
            yield warning(f"host {name}", "former", summary, step, PAGE)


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
        summary = f"Host {host} is drained. No other can start a runner for {', '.join(pools)}."
        step = f"Run `stablehand hosts resume {host}`."
        yield problem(level, f"host {host}", "drained", summary, step, PAGE)


def _unfetched(situation: Situation) -> Iterator[Problem]:
    for host, reason in situation.unfetched.items():
        has_none = situation.snapshot.hosts.get(host, HostState()).report.preparing
        summary = f"The runner for host {host} was not fetched. {reason.values['error']}"
        step = "It is retried by itself. Check the network, and the host's image if it has one."
        level = severity(has_none)
        yield problem(level, f"host {host}", "package", summary, step, PAGE)


def _unadopted(situation: Situation) -> Iterator[Problem]:
    # Until the repos have been listed, every runner seems to belong to an unknown one.
    listed = situation.complete or situation.snapshot.coverage
    reasons = [each for each in situation.unadopted if listed or each.code != "unplaced"]
    if reasons:
        summary = f"{counted(len(reasons), 'runner folder')} cannot be adopted."
        summary += "".join(f" {as_sentence(describe(each))}" for each in reasons[:NAMED])
        step = "Correct `runner_dirs`, let the daemon read the folder, or install the App there."
        yield warning("runners", "unadopted", summary, step, PAGE)


def _doctors_findings(situation: Situation) -> Iterator[Problem]:
    down = {f"host {name}" for name, host in situation.snapshot.hosts.items() if host.problem}
    for finding in situation.findings or ():
        if finding.is_fault and finding.check not in ("webhook", *down):
            yield finding.as_problem("/doctor")


def _opening(clause: str) -> str:
    """A clause from a backend may start with a name or a path, which must keep its case."""
    return as_sentence(clause if clause[:1].isupper() else f"The cause: {clause}")
