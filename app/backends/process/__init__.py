"""Runners as processes on this machine, each in a private copy of the runner package."""

from app.backends.process.backend import ProcessBackend
from app.backends.process.checks import ProcessChecks
from app.backends.process.isolation import job_user_problems
from app.backends.process.problems import home_path_problems
from app.backends.process.sharing import sharing_problems
from app.backends.process.user import sudo_rule

__all__ = [
    "ProcessBackend",
    "ProcessChecks",
    "home_path_problems",
    "job_user_problems",
    "sharing_problems",
    "sudo_rule",
]
