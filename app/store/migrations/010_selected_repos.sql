-- Whether the App has only selected repos there. It is NULL until GitHub has said.
ALTER TABLE installations ADD COLUMN selected INTEGER;
