"""Jobs' sizes reach an agent, and the next one too."""

from contextlib import suppress

from app.scaler.hosts.backend import BackendError
from tests.backends.test_process_sizes import need_autogroups, niceness_of, size
from tests.support.waiting import eventually


async def test_sizes_that_changed_while_no_agent_ran_reach_the_next_one(far):
    need_autogroups()

    async def small_job_has(niceness):
        with suppress(BackendError):
            await backend.instances()
        return niceness_of(small) == niceness

    async def is_cut_off():
        try:
            await backend.instances()
        except BackendError:
            return True

    async with far.prepared() as backend:
        for name in ("small", "large"):
            await backend.start(far.spec(name))
        small, _ = [await far.start_worker(name) for name in ("small", "large")]
        await backend.resize({"small": size(cpus=1), "large": size(cpus=3)})
        await eventually(lambda: small_job_has(5))
        [agent] = far.machine.agents()
        agent.kill()
        await eventually(is_cut_off)
        await backend.resize({"small": size(cpus=1), "large": size(cpus=6)})
        await eventually(lambda: small_job_has(8))
