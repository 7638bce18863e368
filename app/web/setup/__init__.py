"""Guided set-up: from no App and no config file to a live pool, for the operator alone."""

from app.web.setup import app_steps, host_steps, resume
from app.web.setup.progress import is_open

__all__ = ["is_open", "routes"]

routes = [*resume.routes, *app_steps.routes, *host_steps.routes]
