"""Decides which pools and runners can serve each waiting job."""
