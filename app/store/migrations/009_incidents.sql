-- What befell a job when its host ran short of memory, or when it had too many processes.
ALTER TABLE job_usage ADD COLUMN incident TEXT;  -- its kind
ALTER TABLE job_usage ADD COLUMN incident_used INTEGER;  -- bytes or processes, like the next
ALTER TABLE job_usage ADD COLUMN incident_allowed INTEGER;

-- A runner that died in this job or was ended by force, and a sentence that says how. GitHub may
-- since have given the job to another runner.
ALTER TABLE job_usage ADD COLUMN dead_runner TEXT;
ALTER TABLE job_usage ADD COLUMN death TEXT;
