"""Finds changes worth making, by replaying recent history with and without each change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from app.capacity.child import Progress
from app.capacity.series import DAY, TraceJob
from app.capacity.sizing.ceiling import LoadLevel, suggest
from app.capacity.whatif.machines import host_reports, new_machine
from app.capacity.whatif.outcome import ReplayOutcome
from app.capacity.whatif.service import JOBS_SEARCHED, WhatIf
from app.capacity.whatif.sources import NothingToReplay
from app.capacity.whatif.trials import SettingChange, Trials, gain, in_words, moves
from app.model.host import HostState
from app.model.labels import Labels, folded
from app.model.units import counted, duration_text, size_text
from app.planner.routing.matching import pool_for

PERIOD = 14 * DAY
STARTUP = 10.0
JOBS_NEEDED = 20
# Jobs with the same labels are split if the largest is at least this many times the smallest.
HEAVY = 3
REPOS_TRIED = 3
NAMES_SHOWN = 5


@dataclass(frozen=True)
class Recommendation:
    action: str
    effect: str
    detail: str = ""
    # This is empty if the action is not a change of settings.
    changes: Sequence[SettingChange] = ()

    @property
    def sentence(self) -> str:
        return f"{self.action}: {self.effect}."


@dataclass(frozen=True)
class Recommendations:
    items: Sequence[Recommendation] = ()
    # This phrase says which jobs were replayed. It is empty if there were too few jobs.
    basis: str = ""


@dataclass(frozen=True)
class Recommender:
    """A task that finds recommendations in a child process."""

    whatif: WhatIf
    levels: Mapping[str, Sequence[LoadLevel]]  # The keys are host names.

    def __call__(self, _progress: Progress) -> Recommendations:
        try:
            trials = self.whatif.trials()
        except NothingToReplay:
            return Recommendations()
        return recommend(replace(trials, jobs=trials.jobs[-JOBS_SEARCHED:]), self.levels)


def recommend(trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]) -> Recommendations:
    jobs = trials.jobs
    if len(jobs) < JOBS_NEEDED:
        return Recommendations()
    items = list(_lower_ceilings(trials, levels))
    if trials.leaves_room_to_gain:
        cures = [*_remove_ceilings(trials), *_relax_limits(trials, levels), *_split_labels(trials)]
        items += cures or _add_a_machine(trials)
    span = duration_text(jobs[-1].queued_at - jobs[0].queued_at, 1)
    return Recommendations(items, f"the last {counted(len(jobs), 'job')}, over {span}")


def _found(
    trials: Trials, changes: Sequence[SettingChange], outcome: ReplayOutcome, detail: str = ""
) -> Recommendation:
    return Recommendation(in_words(changes), gain(trials.baseline, outcome) or "", detail, changes)


def _suggested(
    trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]
) -> Iterator[tuple[SettingChange, str]]:
    """For each host with a ceiling, yield the ceiling that its load suggests, and the reason."""
    for name, host in trials.settings.hosts.items():
        if host.ceiling:
            ceiling, why = suggest(levels.get(name, ()), host.ceiling, host.max_load_per_core)
            if ceiling is None:
                ceiling = host.ceiling + 1
                why = "The host's load is not known yet, so raise its ceiling by one at a time."
            yield SettingChange(f"hosts.{name}.ceiling", host.ceiling, ceiling), why


def _lower_ceilings(
    trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]
) -> Iterator[Recommendation]:
    for change, why in _suggested(trials, levels):
        if change.after < change.before:
            cost = moves(
                trials.baseline.wait_p90_s, trials.run({change.key: change.after}).wait_p90_s
            )
            effect = f"the host is no longer overloaded, and p90 wait {cost}"
            yield Recommendation(in_words([change]), effect, why, [change])


def _relax_limits(
    trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]
) -> Iterator[Recommendation]:
    """Recommend raising the limits that made jobs wait.

    A replay never slows a job down, so a ceiling is raised only as far as its host's measured load
    allows.
    """
    bearable = {change.key: (change, why) for change, why in _suggested(trials, levels)}
    relaxed = (bearable.get(change.key, (change,))[0] for change in trials.limits_reached())
    candidates = [c for c in relaxed if c.key not in bearable or c.after > c.before]
    for changes, outcome in trials.binding(candidates):
        reasons = (bearable[change.key][1] for change in changes if change.key in bearable)
        yield _found(trials, changes, outcome, " ".join(reasons))


def _remove_ceilings(trials: Trials) -> Iterator[Recommendation]:
    if not any(job.cpus for job in trials.jobs):
        return
    for name, host in trials.settings.hosts.items():
        change = SettingChange(f"hosts.{name}.ceiling", host.ceiling, None)
        if host.ceiling and host.machine is not None and (outcome := trials.helped_by([change])):
            peak = size_text(outcome.peak_memory_bytes or 0)
            detail = (
                "Jobs are then admitted by what they use. At most "
                f"{counted(outcome.peak_running, 'job')} would have run at once, "
                f"and running jobs would have used at most {peak} of memory."
            )
            yield _found(trials, [change], outcome, detail)


def _split_labels(trials: Trials) -> Iterator[Recommendation]:
    """Recommend a label of their own for heavy jobs that share their labels with light jobs.

    A runner without the new label cannot be given a heavy job, so it needs less room on its host.
    """
    settings = trials.settings
    hosts = {name: HostState(r) for name, r in host_reports(settings, trials.hosts).items()}
    used = folded(
        tuple(label for labels in {job.labels for job in trials.jobs} for label in labels)
    )
    label = next(x for n in count(1) if (x := "large" if n == 1 else f"large-{n}") not in used)
    for (repo, labels), light, heavy in _mixed_queues(trials.jobs)[:REPOS_TRIED]:
        name = pool_for(labels, repo, settings, hosts)
        if name is None or (pool := settings.pools[name]).persistent:
            continue
        key, runs_on = f"pools.{name}.labels", (*labels, label)
        jobs = [job._replace(labels=runs_on) if job in heavy else job for job in trials.jobs]
        if effect := gain(trials.baseline, trials.run({key: [*pool.labels, label]}, jobs)):
            action = f"In {repo}, give {_named(heavy)} `runs-on: [{', '.join(runs_on)}]`"
            detail = (
                f"GitHub chooses which job a runner takes, so {_named(light)} cannot start until "
                "there is room for a large job."
            )
            if label in folded(pool.labels):
                yield Recommendation(action, effect, detail)
            else:
                change = SettingChange(key, list(pool.labels), [*pool.labels, label])
                first = f"First add `{label}` to `{key}`, which is all that Apply does."
                yield Recommendation(action, effect, f"{detail} {first}", [change])


def _mixed_queues(
    jobs: Sequence[TraceJob],
) -> list[tuple[tuple[str, Labels], set[TraceJob], set[TraceJob]]]:
    """Return the light and the heavy jobs of each repo and label set that has both.

    The queues with the most light jobs come first.
    """
    queues: dict[tuple[str, Labels], set[TraceJob]] = defaultdict(set)
    for job in jobs:
        if job.cpus and job.memory:
            queues[job.repo, job.labels].add(job)
    mixed = []
    for key, sized in queues.items():
        # A job is heavy if its CPUs or its memory are nearer to the largest job's than to the
        # smallest job's.
        cpus = _threshold([job.cpus or 0 for job in sized])
        memory = _threshold([job.memory or 0 for job in sized])
        heavy = {job for job in sized if (job.cpus or 0) > cpus or (job.memory or 0) > memory}
        if heavy and heavy != sized:
            mixed.append((key, sized - heavy, heavy))
    return sorted(mixed, key=lambda queue: -len(queue[1]))


def _threshold(figures: Sequence[float]) -> float:
    least, most = min(figures), max(figures)
    return (least + most) / 2 if most >= HEAVY * least else most


def _named(jobs: set[TraceJob]) -> str:
    names = sorted({f"{job.workflow} / {job.name}" if job.workflow else job.name for job in jobs})
    rest = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(f"“{name}”" for name in names[:NAMES_SHOWN]) + rest


def _add_a_machine(trials: Trials) -> list[Recommendation]:
    """Recommend a second machine like each host, if that would shorten the waits.

    A host without a ceiling is skipped until half of the jobs have sizes, because learning the
    sizes may shorten the waits by itself.
    """
    settings, found = trials.settings, []
    learned = 2 * sum(bool(job.cpus) for job in trials.jobs) >= len(trials.jobs)
    for name, report in host_reports(settings, trials.hosts).items():
        host, reading = settings.hosts[name], report.reading
        if not (reading.cores and reading.memory_bytes and (learned or host.ceiling)):
            continue
        labels = (*host.labels, report.platform.os, report.platform.arch)
        twin, changes, state = new_machine(settings, reading.cores, reading.memory_bytes, labels)
        limits = host.model_dump(mode="json", include={"ceiling", "total_cpus", "total_memory"})
        changes |= {f"hosts.{twin}.{key}": value for key, value in limits.items()}
        for key, pool in settings.pools.items():
            hosts = settings.hosts_of(pool)
            changes[f"pools.{key}.hosts"] = [*hosts, twin] if name in hosts else hosts
        outcome = replace(trials, hosts={**trials.hosts, twin: state}).run(changes)
        if effect := gain(trials.baseline, outcome):
            cpus = (
                f"{host.total_cpus:g} CPUs" if host.total_cpus else counted(reading.cores, "core")
            )
            size = f"{cpus}, {size_text(host.total_memory or reading.memory_bytes)}"
            detail = "No change of settings would help as much without overloading a host."
            found.append(Recommendation(f"Add a machine like {name} ({size})", effect, detail))
    return found
