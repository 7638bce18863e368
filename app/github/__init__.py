"""This is the only client of GitHub, with its authentication, request budget and payloads."""
