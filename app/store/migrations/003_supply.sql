-- A row is written before its runner is registered, and deleted after the last trace of it.
CREATE TABLE runners (
    key         TEXT PRIMARY KEY,
    name        TEXT NOT NULL,
    kind        TEXT NOT NULL,
    pool        TEXT,
    host        TEXT NOT NULL,
    scope       TEXT NOT NULL,
    target_id   INTEGER NOT NULL,
    labels      TEXT NOT NULL,  -- JSON
    state       TEXT NOT NULL,
    created_at  REAL NOT NULL,
    state_since REAL NOT NULL,
    github_id   INTEGER,
    job_id      INTEGER,
    last_job_at REAL,
    draining    INTEGER NOT NULL,
    leaving     INTEGER NOT NULL,
    recipe      TEXT NOT NULL,
    folder      TEXT
);

CREATE TABLE drained_hosts (host TEXT PRIMARY KEY);

-- When each paced pool last grew for a target, so that a restart does not end a cooldown.
CREATE TABLE growth (
    pool      TEXT NOT NULL,
    scope     TEXT NOT NULL,
    target_id INTEGER NOT NULL,
    grown_at  REAL NOT NULL,
    PRIMARY KEY (pool, scope, target_id)
);

CREATE TABLE decisions (
    id      INTEGER PRIMARY KEY,
    at      REAL NOT NULL,
    verb    TEXT NOT NULL,
    pool    TEXT,
    host    TEXT,
    target  TEXT,
    reason  TEXT NOT NULL,
    dry_run INTEGER NOT NULL,
    by_hand INTEGER NOT NULL
);
CREATE INDEX decisions_by_time ON decisions (at);

-- One row a minute in each of these. NULL is unmeasured.
CREATE TABLE host_samples (
    host                TEXT NOT NULL,
    at                  REAL NOT NULL,
    jobs                INTEGER NOT NULL,
    cores               INTEGER,
    load                REAL,
    free_disk           INTEGER,
    pressure            TEXT,
    memory_free_percent REAL,
    swapins_per_s       REAL
);
CREATE INDEX host_samples_by_time ON host_samples (at);

CREATE TABLE queue_samples (at REAL PRIMARY KEY, queued INTEGER NOT NULL, running INTEGER NOT NULL);
