"""This machine: its load, memory and disk, and the Actions runners among its processes."""

from app.backends.machine.meter import Meter, this_platform
from app.backends.machine.processes import RunnerProcess, runner_processes

__all__ = ["Meter", "RunnerProcess", "runner_processes", "this_platform"]
