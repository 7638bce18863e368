"""Turns the history of jobs into advice: sizing, the forecast and what-if."""
