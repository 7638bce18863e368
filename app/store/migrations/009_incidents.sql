-- These columns say what happened to a job when memory ran short or it had too many processes.
-- `incident` is an `IncidentType`, and the two figures count bytes or processes.
ALTER TABLE job_usage ADD COLUMN incident TEXT;
ALTER TABLE job_usage ADD COLUMN incident_used INTEGER;
ALTER TABLE job_usage ADD COLUMN incident_allowed INTEGER;

-- A runner that died in this job or was ended by force, and a sentence that says how. GitHub may
-- since have given the job to another runner.
ALTER TABLE job_usage ADD COLUMN dead_runner TEXT;
ALTER TABLE job_usage ADD COLUMN death TEXT;
