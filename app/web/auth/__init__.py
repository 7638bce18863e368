"""Who is calling, what they may do, and signing in."""
