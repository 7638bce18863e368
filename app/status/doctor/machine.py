"""Runs the checks on a host's own machine. On another machine, the agent calls this."""

from app.backends.checks import checks_for
from app.model.host import HostState
from app.model.problem import CheckResult
from app.scaler.hosts.backend import HostConfig


class MachineChecks:
    async def state(self, config: HostConfig) -> HostState:
        return await checks_for(config.host).state(config)

    async def examine(self, config: HostConfig, runs_jobs: bool, alone: bool) -> list[CheckResult]:
        """`alone` means that no daemon runs, so nothing else reports on the adopted runners."""
        checks = checks_for(config.host)
        return [
            *(await checks.adoptions(config) if alone else ()),
            *(await checks.unfit_for_jobs(config) if runs_jobs else ()),
        ]

    async def trial(self, config: HostConfig) -> list[CheckResult]:
        return await checks_for(config.host).trial(config)
