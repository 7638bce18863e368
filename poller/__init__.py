"""The polling feed: discovers repos, walks their runs, and re-reads what is in doubt."""
