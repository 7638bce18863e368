"""Measures this machine's load, memory and disks, and finds the Actions runners on it."""

from app.backends.machine.meter import Meter, this_platform
from app.backends.machine.processes import RunnerProcess, runner_processes

__all__ = ["Meter", "RunnerProcess", "runner_processes", "this_platform"]
