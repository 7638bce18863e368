"""What the daemon knows, as plain values that the pages, the API and the metrics share."""
