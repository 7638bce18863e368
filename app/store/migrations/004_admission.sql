-- A cache of admission.ndjson. The digest is the line's, so a line read twice is stored once.
CREATE TABLE admission_log (
    digest     BLOB NOT NULL UNIQUE,
    at         REAL NOT NULL,
    decision   TEXT NOT NULL,
    entry      TEXT NOT NULL,  -- the file in slots/ that the line is about
    owner_kind TEXT NOT NULL,
    waited_s   REAL NOT NULL,
    ran_s      REAL NOT NULL,
    runner     TEXT NOT NULL,
    repo       TEXT NOT NULL,
    run_id     TEXT NOT NULL,
    job        TEXT NOT NULL
);
CREATE INDEX admission_log_by_time ON admission_log (at);
CREATE INDEX admission_log_by_entry ON admission_log (entry);
