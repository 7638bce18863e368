"""Decides whether there is room for one more runner."""
