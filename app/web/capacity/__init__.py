"""Serves the Capacity, History and Usage pages, and their API."""

from app.web.capacity import advice, history, schedules, usage, whatif

routes = [route for part in (advice, whatif, schedules, history, usage) for route in part.routes]
