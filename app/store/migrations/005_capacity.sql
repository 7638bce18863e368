-- A row is written before its hour begins, and gets its counts once that hour has passed.
CREATE TABLE forecasts (
    hour         INTEGER PRIMARY KEY,
    predicted    TEXT NOT NULL,  -- JSON: [[repo id, pool, peak], ...]
    hits         INTEGER,
    false_alarms INTEGER,
    missed       INTEGER
);

-- When each repo first had two lasting runners. The row outlives them.
CREATE TABLE second_runners (repo_id INTEGER PRIMARY KEY, added_at REAL NOT NULL);
