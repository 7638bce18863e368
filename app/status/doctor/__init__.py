"""Checks an installation and gives each fault its fix. It changes nothing, and needs no daemon.

A daemon makes the same checks from time to time (`rounds`), and lists the faults as problems.
"""
