"""This package holds all the SQL. There is one database file, and a module for each topic."""
