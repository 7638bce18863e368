"""Tells people of problems: `policy` decides when, `alerter` queues, and `delivery` sends."""
