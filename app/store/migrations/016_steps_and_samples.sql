-- Steps and samples have tables of their own, so that a scan of `jobs` or `job_usage` stays short.
CREATE TABLE job_steps (
    job_id INTEGER PRIMARY KEY,
    steps  TEXT NOT NULL  -- JSON: [name, started at, completed at, conclusion] for each step
);

CREATE TABLE job_samples (
    job_id  INTEGER PRIMARY KEY,
    samples BLOB NOT NULL  -- app/store/samples.py has the format.
);

-- This is the size that the job began with. Both columns are NULL if the job had none.
ALTER TABLE job_usage ADD COLUMN size_cpus REAL;
ALTER TABLE job_usage ADD COLUMN size_memory_bytes INTEGER;

-- This is on GitHub's clock. It is NULL for an adopted runner.
ALTER TABLE job_usage ADD COLUMN runner_launched_at REAL;

-- If a failed job was cut off while its runner lived on or exited normally, this sentence says how.
ALTER TABLE job_usage ADD COLUMN cut_off TEXT;

-- REPLACE fires no delete trigger, so only pruning fires this one.
CREATE TRIGGER prune_steps_and_samples AFTER DELETE ON jobs
BEGIN
    DELETE FROM job_steps WHERE job_id = OLD.id;
    DELETE FROM job_samples WHERE job_id = OLD.id;
END;
