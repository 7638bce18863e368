"""The JSON API. Actions reply `{message}`, and failures `{error}`."""
