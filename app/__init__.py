"""Stablehand matches self-hosted Actions runners to the jobs that wait for them."""
