-- Where a job ran and what it used. The feeds replace whole rows of `jobs`, so this is kept apart.
-- NULL is unmeasured.
CREATE TABLE job_usage (
    job_id            INTEGER PRIMARY KEY,
    pool              TEXT,  -- NULL on an adopted runner
    host              TEXT,
    cpu_s             REAL,
    peak_memory_bytes INTEGER,
    out_of_memory     INTEGER NOT NULL DEFAULT 0,
    refusal           TEXT,  -- why the guard ended it
    held_s            REAL NOT NULL DEFAULT 0  -- by the job hooks, after GitHub called it started
);

-- Time for which the job hooks held a job is wait. `wait_s` and `duration_s` are NULL for a job
-- that did not run, such as a result that a re-run carried over, which started before it was queued.
CREATE VIEW finished_jobs AS
SELECT *,
    iif(ran, started_at - queued_at + held_s, NULL) AS wait_s,
    iif(ran, completed_at - started_at - held_s, NULL) AS duration_s
FROM (
    SELECT id, repo_id, run_id, workflow, name, labels, conclusion, queued_at, started_at,
        completed_at, pool, host, cpu_s, peak_memory_bytes, out_of_memory, refusal,
        min(coalesce(held_s, 0), completed_at - started_at) AS held_s,
        conclusion IS NOT 'skipped' AND started_at >= queued_at
            AND completed_at >= started_at AS ran
    FROM jobs LEFT JOIN job_usage ON job_id = id
    WHERE status = 'completed'
);

CREATE INDEX jobs_by_kind ON jobs (repo_id, workflow, name, completed_at);

-- One for each filter of the History page.
CREATE INDEX jobs_by_repo ON jobs (repo_id);
CREATE INDEX jobs_by_workflow ON jobs (workflow COLLATE NOCASE);
CREATE INDEX jobs_by_conclusion ON jobs (conclusion) WHERE conclusion IS NOT NULL;
CREATE INDEX job_usage_by_pool ON job_usage (pool);
CREATE INDEX job_usage_by_host ON job_usage (host);

-- What was last learned of each kind of job, so that the first plan after a restart has it.
CREATE TABLE job_sizes (
    repo_id    INTEGER NOT NULL,
    workflow   TEXT NOT NULL,
    name       TEXT NOT NULL,
    profile    TEXT NOT NULL,  -- JSON
    learned_at REAL NOT NULL,
    PRIMARY KEY (repo_id, workflow, name)
);

-- What each job that ran adds to its day. '' is unknown, since NULLs in a key are all distinct.
CREATE VIEW job_totals AS
SELECT id, completed_at, date(completed_at, 'unixepoch') AS day, repo_id,
    coalesce(workflow, '') AS workflow, coalesce(pool, '') AS pool, coalesce(host, '') AS host,
    labels, coalesce(conclusion, '') AS conclusion, 1 AS jobs, duration_s,
    CAST((duration_s + 59.999) / 60 AS INTEGER) AS billable_minutes,  -- GitHub rounds each job up
    wait_s, cpu_s IS NOT NULL AS measured_jobs, coalesce(cpu_s, 0) AS cpu_s
FROM finished_jobs WHERE ran;

-- The totals of the jobs that retention has removed. Each job is either here or in `jobs`.
CREATE TABLE pruned_totals (
    day              TEXT NOT NULL,
    repo_id          INTEGER NOT NULL,
    workflow         TEXT NOT NULL,
    pool             TEXT NOT NULL,
    host             TEXT NOT NULL,
    labels           TEXT NOT NULL,
    conclusion       TEXT NOT NULL,
    jobs             INTEGER NOT NULL,
    duration_s       REAL NOT NULL,
    billable_minutes INTEGER NOT NULL,
    wait_s           REAL NOT NULL,
    measured_jobs    INTEGER NOT NULL,
    cpu_s            REAL NOT NULL,
    PRIMARY KEY (day, repo_id, workflow, pool, host, labels, conclusion)
) WITHOUT ROWID;

-- REPLACE fires no delete trigger, so this is pruning alone.
CREATE TRIGGER keep_totals BEFORE DELETE ON jobs
BEGIN
    INSERT INTO pruned_totals
    SELECT day, repo_id, workflow, pool, host, labels, conclusion, jobs, duration_s,
        billable_minutes, wait_s, measured_jobs, cpu_s
    FROM job_totals WHERE id = OLD.id
    ON CONFLICT DO UPDATE SET
        jobs = jobs + 1,
        duration_s = duration_s + excluded.duration_s,
        billable_minutes = billable_minutes + excluded.billable_minutes,
        wait_s = wait_s + excluded.wait_s,
        measured_jobs = measured_jobs + excluded.measured_jobs,
        cpu_s = cpu_s + excluded.cpu_s;
    DELETE FROM job_usage WHERE job_id = OLD.id;
END;
