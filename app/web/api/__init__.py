"""Serves the JSON API. An action replies with `{message}`, and a failure with `{error}`."""
