"""All SQL. One database file, and one small store over it for each topic."""
