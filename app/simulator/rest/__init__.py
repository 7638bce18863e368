"""The REST API under /api/v3."""

from app.simulator.rest import actions, apps, repos, runners

ROUTES = [*apps.routes, *repos.routes, *actions.routes, *runners.routes]
