"""Guides the operator from no App and no config file to a live pool."""

from app.web.setup import app_steps, different, existing, host_steps, resume
from app.web.setup.progress import is_open

__all__ = ["is_open", "routes"]

routes = [
    route for step in (resume, app_steps, existing, different, host_steps) for route in step.routes
]
