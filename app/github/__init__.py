"""The one client of GitHub: auth, the request budget, and the shapes of its payloads."""
