-- The jobs that `pruned_totals` has counted. A repeated delivery can bring such a job's row back.
CREATE TABLE pruned_jobs (id INTEGER PRIMARY KEY);

CREATE TRIGGER note_pruned AFTER DELETE ON jobs
WHEN OLD.conclusion IS NOT 'skipped' AND OLD.started_at BETWEEN OLD.queued_at AND OLD.completed_at
BEGIN
    INSERT OR IGNORE INTO pruned_jobs VALUES (OLD.id);
END;

-- The view now leaves out the jobs in `pruned_jobs`, so that no job is counted twice.
DROP VIEW job_totals;
CREATE VIEW job_totals AS
SELECT id, completed_at, date(completed_at, 'unixepoch') AS day, repo_id,
    coalesce(workflow, '') AS workflow, coalesce(pool, '') AS pool, coalesce(host, '') AS host,
    labels, coalesce(conclusion, '') AS conclusion, 1 AS jobs, duration_s,
    CAST((duration_s + 59.999) / 60 AS INTEGER) AS billable_minutes,  -- GitHub rounds each job up
    wait_s, cpu_s IS NOT NULL AS measured_jobs, coalesce(cpu_s, 0) AS cpu_s
FROM finished_jobs WHERE ran AND id NOT IN pruned_jobs;
