"""Replaying a trace or the history through the real planner, under other settings."""
