-- A repo's one-job runner may have been started with a cache that any branch could write to. With
-- no `env_hash` its spec is out of date, so it is replaced unless it has a job already.
UPDATE runners SET record = json_set(record, '$.spec.env_hash', '')
WHERE kind = 'ephemeral' AND scope = 'repo' AND json_type(record, '$.spec') = 'object';
