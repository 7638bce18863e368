"""The polling feed discovers repos, walks their runs, and settles disagreements by id."""
