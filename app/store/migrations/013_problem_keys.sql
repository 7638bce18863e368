-- Some problems had a key that ended in a checksum, and now have another key. Forget that they were
-- announced, or an alert would say that they are no longer seen while they still last.
-- The key of a receiver's problem ends in the receiver's id, which has not changed.
UPDATE facts
SET value = json_set(value, '$.announced', json((
    SELECT json_group_object(announced.key, json(announced.value))
    FROM json_each(facts.value, '$.announced') AS announced
    WHERE announced.key GLOB 'alerts:*'
        OR announced.key NOT GLOB '*:' || replace('xxxxxxxx', 'x', '[0-9a-f]')
)))
WHERE key = 'alerts';
