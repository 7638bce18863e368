"""Capacity advice at work: reads the store, runs `app.capacity` aside, and keeps the results."""
