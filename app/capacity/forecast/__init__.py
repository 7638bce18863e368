"""When bursts will come, and runners ahead of them."""
