"""Runners as processes on this machine, each in a private copy of the runner package."""

from app.backends.process.backend import ProcessBackend
from app.backends.process.isolation import job_user_problems
from app.backends.process.notices import home_path_notices
from app.backends.process.sharing import sharing_notices
from app.backends.process.user import sudo_rule

__all__ = [
    "ProcessBackend",
    "home_path_notices",
    "job_user_problems",
    "sharing_notices",
    "sudo_rule",
]
