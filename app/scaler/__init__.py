"""Takes snapshots, asks the planner, and carries out its plans."""
