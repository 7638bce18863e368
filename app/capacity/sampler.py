"""Stores the queue's length and each host's reading once a minute."""

import logging
from collections import Counter
from collections.abc import Callable, Collection

from app.clock import Clock
from app.model.host import Reading
from app.model.runner import State
from app.planner import Plan, Snapshot
from app.scaler.scaler import Scaler
from app.store.errors import StoreError
from app.store.supply import SupplyStore

log = logging.getLogger(__name__)

INTERVAL = 60.0


async def keep_sampling(
    scaler: Scaler, store: SupplyStore, clock: Clock, held: Callable[[], Collection[int]]
) -> None:
    """`held` gives the ids of the jobs that the job hooks hold."""
    while True:
        await clock.sleep(INTERVAL)
        try:
            snapshot = scaler.snapshot
            await store.add_samples(snapshot.now, *figures(snapshot, scaler.plan, held()))
        except StoreError as error:
            log.warning("a sample was not stored: %s", error)


def figures(
    snapshot: Snapshot, plan: Plan, held: Collection[int]
) -> tuple[int, int, dict[str, tuple[int, Reading]]]:
    """Return the numbers of queued and running jobs, and each host's job count and reading.

    A job that the job hooks hold counts as queued.
    """
    busy = [runner for runner in snapshot.runners if runner.state is State.BUSY]
    holding = Counter(runner.host for runner in busy if runner.job_id in held)
    hosts = {
        name: (plan.hosts[name].machine_jobs - holding[name], state.report.reading)
        for name, state in snapshot.hosts.items()
        if name in plan.hosts and state.heartbeat_at and not state.problem
    }
    return plan.queued + holding.total(), len(busy) - holding.total(), hosts
