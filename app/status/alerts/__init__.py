"""Tells people of problems: `policy` decides when, `alerter` queues, and `sender` delivers."""
