"""Works out how many runners a repo needs, a job's size, and how many jobs a host can bear."""
