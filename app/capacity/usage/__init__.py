"""Records what each job used, and adds that up by month."""
