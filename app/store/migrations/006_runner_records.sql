-- `record` is the whole runner, as JSON. The other columns repeat the parts that queries need.
-- A record without a `spec` is of format 5, like the files in `persistent/`, and is upgraded when read.
ALTER TABLE runners RENAME TO runners_5;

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
    draining    INTEGER NOT NULL,
    leaving     INTEGER NOT NULL,
    record      TEXT NOT NULL
);

INSERT INTO runners
SELECT key, name, kind, pool, host, scope, target_id, labels, state, created_at, state_since,
    draining, leaving,
    json_object(
        'name', name, 'kind', kind, 'pool', pool, 'host', host,
        'target', json_array(scope, target_id), 'labels', json(labels), 'state', state,
        'created_at', created_at, 'state_since', state_since, 'github_id', github_id,
        'job_id', job_id, 'last_job_at', last_job_at, 'draining', draining, 'leaving', leaving,
        'recipe', recipe, 'folder', folder
    )
FROM runners_5;

DROP TABLE runners_5;
