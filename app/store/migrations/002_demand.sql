CREATE TABLE installations (
    id          INTEGER PRIMARY KEY,
    account     TEXT NOT NULL,
    is_org      INTEGER NOT NULL,
    permissions TEXT NOT NULL,  -- JSON
    suspended   INTEGER NOT NULL
);

-- A repo that the App has lost keeps its row, without an installation, to name it in history.
CREATE TABLE repos (
    id              INTEGER PRIMARY KEY,
    name            TEXT NOT NULL,
    installation_id INTEGER,
    private         INTEGER NOT NULL DEFAULT 1,
    archived        INTEGER NOT NULL DEFAULT 0,
    has_workflows   INTEGER NOT NULL DEFAULT 1
);

-- Open jobs and history alike. `completed_at` is NULL exactly while a job is open. `started_at`
-- is NULL in a finished job that was skipped, never ran, was carried over by a re-run, or whose
-- end GitHub never reported.
CREATE TABLE jobs (
    id           INTEGER PRIMARY KEY,
    repo_id      INTEGER NOT NULL,
    run_id       INTEGER NOT NULL,
    name         TEXT NOT NULL,
    labels       TEXT NOT NULL,  -- JSON
    status       TEXT NOT NULL,
    queued_at    REAL NOT NULL,
    run_attempt  INTEGER NOT NULL DEFAULT 1,
    workflow     TEXT,
    branch       TEXT,
    conclusion   TEXT,
    started_at   REAL,
    completed_at REAL,
    runner_name  TEXT,
    found_by     TEXT NOT NULL DEFAULT 'history',
    timeline     TEXT NOT NULL DEFAULT '[]'  -- JSON: [status, learned at, feed] for each change
);
CREATE INDEX jobs_by_completion ON jobs (completed_at);
CREATE INDEX jobs_by_run ON jobs (run_id);

-- The runs of open jobs.
CREATE TABLE runs (
    id         INTEGER PRIMARY KEY,
    repo_id    INTEGER NOT NULL,
    event      TEXT NOT NULL,
    from_fork  INTEGER NOT NULL,
    status     TEXT NOT NULL,
    attempt    INTEGER NOT NULL,
    updated_at REAL NOT NULL
);

-- Runs created from `oldest` to `newest` have been fetched.
CREATE TABLE backfills (repo_id INTEGER PRIMARY KEY, oldest REAL NOT NULL, newest REAL NOT NULL);

CREATE TABLE schedules (
    repo_id INTEGER PRIMARY KEY,
    read_at REAL NOT NULL,
    lines   TEXT NOT NULL  -- JSON: [path, cron, timezone, labels of each job] for each cron line
);
