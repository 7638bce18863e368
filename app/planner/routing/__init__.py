"""Which pools and runners can serve each waiting job."""
