"""Storing the queue and each host's reading once a minute."""

import logging

from app.clock import Clock
from app.model.runner import State
from app.scaler.scaler import Scaler
from app.store.database import StoreError
from app.store.supply import SupplyStore

log = logging.getLogger(__name__)

INTERVAL = 60.0


async def keep_sampling(scaler: Scaler, store: SupplyStore, clock: Clock) -> None:
    while True:
        await clock.sleep(INTERVAL)
        snapshot, plan = scaler.snapshot, scaler.plan
        hosts = {
            name: (plan.hosts[name].jobs, state.report.reading)
            for name, state in snapshot.hosts.items()
            if name in plan.hosts and state.heartbeat_at and not state.problem
        }
        running = sum(runner.state is State.BUSY for runner in snapshot.runners)
        try:
            await store.add_samples(snapshot.now, plan.queued, running, hosts)
        except StoreError as error:
            log.warning("a sample was not stored: %s", error)
