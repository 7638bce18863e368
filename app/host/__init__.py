"""This machine: its load, memory and disk, and the Actions runners among its processes."""

from app.host.meter import Meter, this_platform
from app.host.processes import RunnerProcess, runner_processes

__all__ = ["Meter", "RunnerProcess", "runner_processes", "this_platform"]
