"""Serves the pages, the JSON API, metrics, sign-in and set-up."""
