-- Runs that ended before `reset_at` no longer teach the size of their kind.
ALTER TABLE job_sizes ADD COLUMN reset_at REAL NOT NULL DEFAULT 0;

-- With the start in it, this index alone says which jobs ran during a period.
DROP INDEX jobs_by_completion;
CREATE INDEX jobs_by_completion ON jobs (completed_at, started_at);

CREATE INDEX host_samples_by_host ON host_samples (host, at, load, memory_free_percent, cores);
