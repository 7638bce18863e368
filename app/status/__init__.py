"""Explains the daemon's state to people: its problems, verdict, doctor and alerts."""
