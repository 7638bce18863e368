"""Advice from history: sizing, the forecast and what-if. The advisor keeps it fresh."""
