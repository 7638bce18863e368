-- These columns count the bytes that a job got from its host's download cache, and the bytes that
-- were fetched for it. Both are NULL if the job asked the cache for nothing.
ALTER TABLE job_usage ADD COLUMN cached_bytes INTEGER;
ALTER TABLE job_usage ADD COLUMN fetched_bytes INTEGER;
