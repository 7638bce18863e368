"""What jobs used: recorded one by one, and added up by month."""
