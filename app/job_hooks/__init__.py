"""The daemon's side of admission control: installing the job hooks, and reading their log."""
