"""Identifies callers, checks what they may do, and signs browsers in."""
