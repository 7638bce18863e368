"""Watching each host through its backend."""
