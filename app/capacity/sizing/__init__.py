"""How many runners a repo needs, and how many jobs a host can bear."""
