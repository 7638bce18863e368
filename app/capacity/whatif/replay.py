"""A list of past jobs, replayed under some settings to see how long each would have waited."""

from collections.abc import Callable, Collection, Sequence

from app.capacity.series import TraceJob
from app.capacity.whatif.outcome import ReplayStats
from app.capacity.whatif.scenario import ReplayFleet, Scenario
from app.model.runner import Runner
from app.planner.replay.engine import Finished, GivenUp, Planned, Simulation, Started, Timing
from app.planner.result import Launch
from app.settings import Settings

_EVENTS_PER_REPORT = 300


def replay(
    work: Sequence[TraceJob],
    settings: Settings,
    fleet: ReplayFleet,
    progress: Callable[[int], None],
) -> ReplayStats:
    """`work` has the oldest job first. `progress` is often told how many jobs are settled."""
    scenario, stats = Scenario(work, settings, fleet), ReplayStats()
    timing = Timing(fleet.startup, lambda job: work[job.id].duration)
    simulation = Simulation(scenario.start, scenario.settings, timing, scenario.warm_at)
    arrivals = (scenario.queued(id, job) for id, job in enumerate(work))
    for number, event in enumerate(simulation.run(arrivals)):
        match event:
            case Started(job):
                stats.started(work[job.id], simulation.now)
            case Finished(job):
                stats.finished(work[job.id])
            case GivenUp(job, reason):
                stats.unserved(work[job.id], reason)
            case Planned(_, plan):
                _note_peaks(stats, plan.launches, simulation.fleet.runners.values())
        if number % _EVENTS_PER_REPORT == 0:
            progress(stats.settled)
    stats.runner_seconds = simulation.runner_seconds
    return stats


def _note_peaks(
    stats: ReplayStats, launches: Sequence[Launch], runners: Collection[Runner]
) -> None:
    for pool, host, target in {(each.pool, each.host, each.target) for each in launches}:
        in_pool = [runner.target for runner in runners if runner.pool == pool]
        on_host = sum(runner.host == host for runner in runners)
        stats.reached(f"pools.{pool}.max", len(in_pool))
        stats.reached(f"pools.{pool}.max_per_repo", in_pool.count(target))
        stats.reached(f"hosts.{host}.max_runners", on_host)
        stats.reached(f"hosts.{host}.ceiling", on_host)
