"""Finds changes worth making, by replaying recent history with and without each change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import median_low

from app.capacity.child import Progress
from app.capacity.series import DAY, TraceJob, hour_of, percentile
from app.capacity.sizing.ceiling import LoadLevel, suggest
from app.capacity.whatif.agreement import disagreement
from app.capacity.whatif.machines import host_reports, new_machine
from app.capacity.whatif.outcome import ReplayOutcome
from app.capacity.whatif.service import JOBS_SEARCHED, WhatIf
from app.capacity.whatif.sources import NothingToReplay
from app.capacity.whatif.trials import SettingChange, Trials, gain, in_words, moves
from app.model.host import Platform
from app.model.labels import Labels, folded
from app.model.units import counted, duration_text, size_text
from app.settings.hosts import VmHost

PERIOD = 14 * DAY
STARTUP = 10.0
JOBS_NEEDED = 20
HOURS_NEEDED = 5  # The jobs must come in this many different hours, since one burst proves little.
# Jobs with the same labels are split if the largest is at least this many times the smallest.
HEAVY = 3
REPOS_TRIED = 3
NAMES_SHOWN = 5
_NOT_OVERLOADED = "the host is no longer overloaded"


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
    # If there are no items although a change might help, this says why none can be named.
    doubt: str = ""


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
        return recommend(trials, self.levels)


def recommend(trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]) -> Recommendations:
    """Recommend only from a replay that agrees with what happened.

    Older jobs may have run under other settings. So while the replay disagrees, the older half of
    its jobs is left out.
    """
    if not _is_enough(trials.jobs):
        return Recommendations()
    recent = whole = _calibrated(replace(trials, jobs=trials.jobs[-JOBS_SEARCHED:]))
    if (mismatch := disagreement(whole.baseline)) is None:
        return _from_replay(whole, levels)
    while _is_enough(jobs := recent.jobs[len(recent.jobs) // 2 :]):
        recent = _calibrated(replace(trials, jobs=jobs))
        if disagreement(recent.baseline) is None:
            # That nothing helps in a part of the history would not show that nothing helps.
            if (found := _from_replay(recent, levels)).items:
                return found
            break
    overloaded = [
        Recommendation(in_words([change]), _NOT_OVERLOADED, why, [change])
        for change, why in _too_high(whole, levels)
    ]
    doubt = f"There is no advice, since the replay does not match what happened. {mismatch}"
    return Recommendations(overloaded, _basis(whole.jobs), doubt)


def _calibrated(trials: Trials) -> Trials:
    """Shorten the start-up time of a replay that disagrees, if real runners started sooner.

    Among short jobs, a few seconds too many for each start add up to a queue that never existed.
    """
    if disagreement(trials.baseline) is None:
        return trials
    quickest = percentile(sorted(job.waited or 0 for job in trials.jobs), 10) or 0
    return replace(trials, startup=quickest) if quickest < trials.startup else trials


def _is_enough(jobs: Sequence[TraceJob]) -> bool:
    hours = {hour_of(job.queued_at) for job in jobs}
    return len(jobs) >= JOBS_NEEDED and len(hours) >= HOURS_NEEDED


def _basis(jobs: Sequence[TraceJob]) -> str:
    span = duration_text(jobs[-1].queued_at - jobs[0].queued_at, 1)
    return f"the last {counted(len(jobs), 'job')}, over {span}"


def _from_replay(trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]) -> Recommendations:
    items, doubt = list(_lower_ceilings(trials, levels)), ""
    if trials.leaves_room_to_gain:
        cures = [
            *_learn_sizes(trials),
            *_remove_ceilings(trials),
            *_relax_limits(trials, levels),
            *_split_labels(trials),
        ]
        items += cures or _combined(trials, levels) or _add_a_machine(trials)
        if not _hosts_to_copy(trials):
            doubt = (
                "No change of settings would clearly shorten the waits. Another machine is not "
                "tried until a host's size and half of the jobs' sizes are known."
            )
    return Recommendations(items, _basis(trials.jobs), doubt)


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


def _too_high(
    trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]
) -> list[tuple[SettingChange, str]]:
    """Return the ceilings to lower. Their evidence is the measured load, and not a replay."""
    return [(each, why) for each, why in _suggested(trials, levels) if each.after < each.before]


def _lower_ceilings(
    trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]
) -> Iterator[Recommendation]:
    for change, why in _too_high(trials, levels):
        cost = moves(trials.baseline.wait_p90_s, trials.run({change.key: change.after}).wait_p90_s)
        effect = f"{_NOT_OVERLOADED}, and p90 wait {cost}"
        yield Recommendation(in_words([change]), effect, why, [change])


def _learn_sizes(trials: Trials) -> Iterator[Recommendation]:
    """Recommend learned sizes where the settings charge jobs for more than they use."""
    for name, jobs, changes in trials.oversized():
        if outcome := trials.helped_by(changes):
            cpus, memory = sorted(j.cpus or 0 for j in jobs), sorted(j.memory or 0 for j in jobs)
            now = " and ".join(f"`{change.key}` is {change.before}" for change in changes)
            detail = (
                f"{now}, but half of the jobs need at most {median_low(cpus):g} CPUs and "
                f"{size_text(median_low(memory))}, and the largest {cpus[-1]:g} CPUs and "
                f"{size_text(memory[-1])}. With no size set, each job is charged what it has been "
                "measured to use, and a container loses that limit."
            )
            effect = gain(trials.baseline, outcome) or ""
            yield Recommendation(f"Give the jobs of {name} smaller sizes", effect, detail, changes)


def _combined(trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]) -> list[Recommendation]:
    """Try sizes, ceilings and limits at once, since each may bind as soon as another is lifted."""
    sizes = (change for found in trials.oversized() for change in found.changes)
    changes = {c.key: c for c in (*_relaxed(trials, levels), *_without_ceilings(trials), *sizes)}
    return [_found(trials, *each) for each in trials.binding(list(changes.values()))]


def _relaxed(trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]) -> list[SettingChange]:
    """Return a change that raises each limit that was reached.

    A replay never slows a job down, so a ceiling is raised only as far as its host's measured load
    allows.
    """
    bearable = {change.key: change for change, _ in _suggested(trials, levels)}
    relaxed = (bearable.get(change.key, change) for change in trials.limits_reached())
    return [each for each in relaxed if each.key not in bearable or each.after > each.before]


def _relax_limits(
    trials: Trials, levels: Mapping[str, Sequence[LoadLevel]]
) -> Iterator[Recommendation]:
    why = {change.key: reason for change, reason in _suggested(trials, levels)}
    for changes, outcome in trials.binding(_relaxed(trials, levels)):
        reasons = (why[change.key] for change in changes if change.key in why)
        yield _found(trials, changes, outcome, " ".join(reasons))


def _without_ceilings(trials: Trials) -> list[SettingChange]:
    """A ceiling can go only where measured sizes can take its place."""
    has_sizes = any(job.cpus for job in trials.jobs)
    return [
        SettingChange(f"hosts.{name}.ceiling", host.ceiling, None)
        for name, host in trials.settings.hosts.items()
        if has_sizes and host.ceiling and host.machine is not None
    ]


def _remove_ceilings(trials: Trials) -> Iterator[Recommendation]:
    for change in _without_ceilings(trials):
        if outcome := trials.helped_by([change]):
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
    used = folded(
        tuple(label for labels in {job.labels for job in trials.jobs} for label in labels)
    )
    label = next(x for n in count(1) if (x := "large" if n == 1 else f"large-{n}") not in used)
    for (repo, labels), light, heavy in _mixed_queues(trials.jobs)[:REPOS_TRIED]:
        if (candidate := trials.pool_of(repo, labels)) is None or candidate.persistent:
            continue
        pool, key, runs_on = candidate.pool, f"pools.{candidate.name}.labels", (*labels, label)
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


def _hosts_to_copy(trials: Trials) -> list[tuple[str, Platform, int, int]]:
    """Return the name, platform, cores and memory of each host of which a second may be tried.

    A host without a ceiling is skipped until half of the jobs have sizes, because learning the
    sizes may shorten the waits by itself.
    """
    learned = 2 * sum(bool(job.cpus) for job in trials.jobs) >= len(trials.jobs)
    return [
        (name, report.platform, cores, memory)
        for name, report in host_reports(trials.settings, trials.hosts).items()
        if (cores := report.reading.cores)
        and (memory := report.reading.memory_bytes)
        and (learned or trials.settings.hosts[name].ceiling)
    ]


def _add_a_machine(trials: Trials) -> list[Recommendation]:
    """Recommend a second machine like each host, if that would shorten the waits."""
    settings, found = trials.settings, []
    for name, platform, cores, memory in _hosts_to_copy(trials):
        host = settings.hosts[name]
        labels = (*host.labels, platform.os, platform.arch)
        twin, changes, state = new_machine(settings, cores, memory, labels)
        copied = {"ceiling", "total_cpus", "total_memory"}
        if isinstance(host, VmHost):  # The twin's guests have the same size, and the same limit.
            copied |= {"backend", "image", "cpus", "memory"}
        limits = host.model_dump(mode="json", include=copied)
        changes |= {f"hosts.{twin}.{key}": value for key, value in limits.items()}
        for key, pool in settings.pools.items():
            hosts = settings.hosts_of(pool)
            changes[f"pools.{key}.hosts"] = [*hosts, twin] if name in hosts else hosts
        outcome = replace(trials, hosts={**trials.hosts, twin: state}).run(changes)
        if effect := gain(trials.baseline, outcome):
            cpus = f"{host.total_cpus:g} CPUs" if host.total_cpus else counted(cores, "core")
            size = f"{cpus}, {size_text(host.total_memory or memory)}"
            detail = "None of the higher limits and smaller sizes that were tried would help."
            found.append(Recommendation(f"Add a machine like {name} ({size})", effect, detail))
    return found
