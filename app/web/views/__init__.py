"""Turns the daemon's state into plain values, which the pages, the API and the metrics share."""
