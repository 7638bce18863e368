"""Stablehand: self-hosted Actions runners, matched to the jobs that wait for them."""
