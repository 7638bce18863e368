"""Replays a trace or the stored history through the real planner, under other settings."""
