-- The totals of each month's jobs, added up four times: by day, workflow, pool and host. A report
-- then reads one row for each of its lines, however many jobs ran. The totals outlive the jobs.
CREATE TABLE monthly_totals (
    month            TEXT NOT NULL,
    dimension        TEXT NOT NULL,     -- 'day', 'workflow', 'pool' or 'host'
    repo_id          INTEGER NOT NULL,  -- This is 0 unless the dimension is 'workflow'.
    name             TEXT NOT NULL,     -- '' is unknown.
    -- If no host of ours ran the jobs, their labels tell whether GitHub's runners did. Else '[]'.
    labels           TEXT NOT NULL,
    jobs             INTEGER NOT NULL,
    succeeded        INTEGER NOT NULL,
    failed           INTEGER NOT NULL,
    cancelled        INTEGER NOT NULL,
    duration_s       REAL NOT NULL,
    billable_minutes INTEGER NOT NULL,
    wait_s           REAL NOT NULL,
    measured_jobs    INTEGER NOT NULL,
    cpu_s            REAL NOT NULL,
    PRIMARY KEY (month, dimension, repo_id, name, labels)
) WITHOUT ROWID;

-- An insert into this view adds a row of `job_totals` to the totals, or with a sign of -1 takes it out.
CREATE VIEW add_to_totals AS SELECT 0 AS sign, * FROM job_totals WHERE false;
CREATE TRIGGER add_to_totals INSTEAD OF INSERT ON add_to_totals
BEGIN
    INSERT INTO monthly_totals
    SELECT substr(NEW.day, 1, 7), dimension, repo_id, name, iif(NEW.host = '', NEW.labels, '[]'),
        NEW.sign * NEW.jobs,
        NEW.sign * NEW.jobs * (NEW.conclusion = 'success'),
        NEW.sign * NEW.jobs * (NEW.conclusion IN ('failure', 'timed_out')),
        NEW.sign * NEW.jobs * (NEW.conclusion = 'cancelled'),
        NEW.sign * NEW.duration_s, NEW.sign * NEW.billable_minutes, NEW.sign * NEW.wait_s,
        NEW.sign * NEW.measured_jobs, NEW.sign * NEW.cpu_s
    FROM (
        SELECT 'day' AS dimension, 0 AS repo_id, NEW.day AS name
        UNION ALL SELECT 'workflow', NEW.repo_id, NEW.workflow
        UNION ALL SELECT 'pool', 0, NEW.pool
        UNION ALL SELECT 'host', 0, NEW.host
    ) WHERE true
    ON CONFLICT DO UPDATE SET
        jobs = jobs + excluded.jobs,
        succeeded = succeeded + excluded.succeeded,
        failed = failed + excluded.failed,
        cancelled = cancelled + excluded.cancelled,
        duration_s = duration_s + excluded.duration_s,
        billable_minutes = billable_minutes + excluded.billable_minutes,
        wait_s = wait_s + excluded.wait_s,
        measured_jobs = measured_jobs + excluded.measured_jobs,
        cpu_s = cpu_s + excluded.cpu_s;
END;

INSERT INTO add_to_totals SELECT 1, NULL, NULL, * FROM pruned_totals;
INSERT INTO add_to_totals SELECT 1, * FROM job_totals;
DROP TRIGGER keep_totals;
DROP TABLE pruned_totals;

-- A finished job can change: a feed replaces its row, a re-run reopens it, or its usage arrives late.
-- What it had added is noted here before a write, and is exchanged for its new figures afterwards.
-- Noting changes no total, because a BEFORE trigger also fires for an insert that then does nothing.
CREATE TABLE totals_before_write AS SELECT * FROM job_totals WHERE false;

CREATE VIEW before_job_write (id) AS SELECT NULL;
CREATE TRIGGER before_job_write INSTEAD OF INSERT ON before_job_write
BEGIN
    DELETE FROM totals_before_write WHERE id = NEW.id;
    INSERT INTO totals_before_write SELECT * FROM job_totals WHERE id = NEW.id;
END;

CREATE VIEW after_job_write (id) AS SELECT NULL;
CREATE TRIGGER after_job_write INSTEAD OF INSERT ON after_job_write
BEGIN
    INSERT INTO add_to_totals SELECT -1, * FROM totals_before_write WHERE id = NEW.id;
    INSERT INTO add_to_totals SELECT 1, * FROM job_totals WHERE id = NEW.id;
    DELETE FROM totals_before_write WHERE id = NEW.id;
END;

-- The conditions on the first two spare the webhooks of unfinished jobs all of this work.
CREATE TRIGGER before_job_insert BEFORE INSERT ON jobs
WHEN (SELECT status FROM jobs WHERE id = NEW.id) = 'completed'
BEGIN INSERT INTO before_job_write VALUES (NEW.id); END;
CREATE TRIGGER after_job_insert AFTER INSERT ON jobs
WHEN NEW.status = 'completed' OR EXISTS (SELECT 1 FROM totals_before_write WHERE id = NEW.id)
BEGIN INSERT INTO after_job_write VALUES (NEW.id); END;
CREATE TRIGGER before_job_update BEFORE UPDATE ON jobs
BEGIN INSERT INTO before_job_write VALUES (NEW.id); END;
CREATE TRIGGER after_job_update AFTER UPDATE ON jobs
BEGIN INSERT INTO after_job_write VALUES (NEW.id); END;
CREATE TRIGGER before_usage_insert BEFORE INSERT ON job_usage
BEGIN INSERT INTO before_job_write VALUES (NEW.job_id); END;
CREATE TRIGGER after_usage_insert AFTER INSERT ON job_usage
BEGIN INSERT INTO after_job_write VALUES (NEW.job_id); END;
CREATE TRIGGER before_usage_update BEFORE UPDATE ON job_usage
BEGIN INSERT INTO before_job_write VALUES (NEW.job_id); END;
CREATE TRIGGER after_usage_update AFTER UPDATE ON job_usage
BEGIN INSERT INTO after_job_write VALUES (NEW.job_id); END;

-- REPLACE fires no delete trigger, so this is pruning alone, which leaves the totals as they are.
CREATE TRIGGER prune_usage AFTER DELETE ON jobs
BEGIN
    DELETE FROM job_usage WHERE job_id = OLD.id;
    DELETE FROM totals_before_write WHERE id = OLD.id;
END;
