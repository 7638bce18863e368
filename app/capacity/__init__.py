"""Sizing, the forecast and what-if: advice from a fleet's own history. No I/O and no clock."""
