"""The settings that every host has."""

import os
from typing import Self

from pydantic import Field, model_validator

from app.model.spec import Build
from app.settings.fields import (
    Amount,
    Count,
    Duration,
    Environment,
    LabelList,
    Limit,
    Live,
    Section,
    Size,
)


def default_ceiling() -> int:
    return max(2, (os.cpu_count() or 1) // 4)


class BaseHost(Section):
    labels: Live[LabelList] = ()
    """Put on every runner here, so that a job can name its machine."""
    env: Environment = Field(default_factory=dict)
    """Variables given to jobs."""
    ceiling: Live[Limit] = Field(default_factory=default_ceiling)
    """Jobs at once. By default a quarter of the cores, 2 at least. Required on a remote host."""
    max_runners: Live[Limit] = 32
    """Runners that may exist, busy or not."""
    max_load_per_core: Live[Amount] = 4.0
    """Nothing more starts above this one-minute load per core."""
    min_free_disk: Live[Size] = 10 * 10**9
    """Nothing starts below this much free disk."""
    max_swapins_per_s: Live[Count] = 20
    """Nothing more starts above this many pages swapped in per second."""
    block_on_pressure: Live[bool] = True
    """Start nothing more while the kernel reports memory pressure."""
    start_timeout: Live[Duration] = Field(300, gt=0)
    """A runner that is not listening after this long has failed to start."""
    finish_timeout: Live[Duration] = Field(120, gt=0)
    """A runner that is still on a job this long after GitHub completed it is stopped."""
    count_foreign_jobs: Live[bool] = True
    """Count jobs of this machine's other Actions runners towards `ceiling`."""

    @property
    def is_local(self) -> bool:
        """Whether its jobs run on the daemon's own machine."""
        return False

    @property
    def runner_limit(self) -> int:
        return self.max_runners

    @property
    def address(self) -> object:
        """Where it is. A host at another address has none of this one's runners."""
        return type(self)

    @property
    def build(self) -> Build:
        return Build()

    @property
    def runs_job_hooks(self) -> bool:
        """Whether its jobs take the job hooks' slots."""
        return False

    @model_validator(mode="after")
    def _remote_needs_a_ceiling(self) -> Self:
        if not self.is_local and "ceiling" not in self.model_fields_set:
            raise ValueError("set `ceiling`: a remote host's cores cannot be counted from here")
        return self
