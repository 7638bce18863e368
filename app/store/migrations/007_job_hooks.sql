-- Names that repos had before a rename or a transfer, in lower case, until another repo takes one.
CREATE TABLE former_repo_names (name TEXT PRIMARY KEY, repo_id INTEGER NOT NULL);

-- A hook knows its job by the key in the workflow file, and GitHub's API by its display name.
CREATE TABLE job_keys (
    repo_id  INTEGER NOT NULL,
    workflow TEXT NOT NULL,
    name     TEXT NOT NULL,
    job_key  TEXT NOT NULL,
    labels   TEXT NOT NULL,  -- JSON
    seen_at  REAL NOT NULL,
    PRIMARY KEY (repo_id, workflow, name, job_key)
);
